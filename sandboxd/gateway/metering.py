"""Reads usage and failures out of a model's reply as it passes."""

import json
import re
import time
from typing import Any

from sandboxd.models.prices import Usage
from sandboxd.rules.call_failures import classify

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_FINAL = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
"""The categories in which Anthropic does not bill a model that declines before any output."""


class Events:
    """Splits a stream of server-sent events into whole events, losing no byte."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(len(self.rest) - 3, 0)
        self.rest += chunk
        ends = [end.end() for end in _EVENT_END.finditer(self.rest, searched)]
        events = [bytes(self.rest[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self.rest[: ends[-1] if ends else 0]
        return events


class Meter:
    """Reads one reply's usage, in any of three APIs: Anthropic Messages, OpenAI Responses or Chat Completions."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.extras: list[tuple[str | None, Usage]] = []
        """What Anthropic bills beside `usage`, each with its model if it has one: compactions, advisors, attempts."""
        self.model: str | None = None
        self.cost: float | None = None
        """What the upstream says that it charged."""
        self.counted = False
        """The final usage has been reported."""
        self.generated = 0
        """Characters of output so far."""
        self.finished = False
        """The model has said all that it will, though its usage may follow."""
        self.over = False
        """Nothing more is to come."""
        self.failure: str | None = None
        self.detail: str | None = None
        self.searches = 0
        """Web searches that the vendor has run, each of which has a fee."""
        self._categories: list[object] = []
        """Why each model that handed over to a fallback declined."""
        self._hidden = 0.0
        self._hidden_since: float | None = time.monotonic()

    @property
    def hidden_seconds(self) -> float:
        """How long the model has worked with nothing to show for it, or only a summary of its reasoning."""
        return self._hidden + (0 if self._hidden_since is None else time.monotonic() - self._hidden_since)

    def event(self, event: bytes) -> None:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self.over = self.finished = True
        elif data:
            self.document(data)

    def document(self, data: bytes) -> bool:
        """Takes one event's JSON, or a whole reply's. False if it is not JSON."""
        try:
            message = _table(json.loads(data))
        except (ValueError, RecursionError):
            return False
        kind = message.get("type")
        reply = _table(message.get("message") if kind == "message_start" else message.get("response")) or message
        choices = message.get("choices")
        choice = _table(choices[0]) if isinstance(choices, list) and choices else {}
        delta = message.get("delta") or choice.get("delta") or choice.get("message")
        self.generated += _characters(delta or message.get("content") or message.get("output"))
        self._follow(message, reply, delta)
        if isinstance(reply.get("model"), str):
            self.model = reply["model"]
        if usage := _table(reply.get("usage")):
            self._usage(usage, reply.get("service_tier"))
            self.counted |= kind != "message_start"
        ending = (
            _table(delta).get("stop_reason")
            or reply.get("stop_reason")
            or choice.get("finish_reason")
            or _table(reply.get("incomplete_details")).get("reason")
        )
        self.over |= kind in _FINAL
        self.finished |= self.over or bool(choice.get("finish_reason"))
        error = reply.get("error") or choice.get("error")
        if error or kind in ("error", "response.failed") or ending == "error":
            error = error or message
            code = _table(error).get("code")
            text = json.dumps(error, ensure_ascii=False)
            self.failure = classify(int(str(code)) if re.fullmatch("[45][0-9]{2}", str(code)) else None, text)
            self.detail = error_message(text)
            self.over = self.finished = True
        elif ending in ("max_tokens", "max_output_tokens", "length"):
            self.failure, self.detail = "output_limit", "the reply was cut at the model's output limit"
        elif ending in ("refusal", "content_filter"):
            self.failure, self.detail = "refusal", f"the model stopped with {ending}"
            details = _table(_table(delta).get("stop_details") or reply.get("stop_details"))
            if details and details.get("category") in _FREE_REFUSALS and self.counted and not self.usage.output:
                self.usage = Usage()
        return True

    def _follow(self, message: dict[str, Any], reply: dict[str, Any], delta: object) -> None:
        """Notes the parts that the model begins: reasoning, searches and fallbacks."""
        kind = message.get("type")
        part = _table(message.get("content_block") or message.get("item"))
        if kind in ("message_start", "response.created"):  # These two APIs announce their reasoning.
            self._hidden, self._hidden_since = 0, None
        elif kind in ("content_block_start", "response.output_item.added"):
            self._set_hidden(part.get("type") in ("thinking", "redacted_thinking", "reasoning"))
        elif kind is None and isinstance(delta, dict):
            self._set_hidden(not (delta.get("content") or delta.get("tool_calls")))
        whole = reply.get("content") or reply.get("output")
        if isinstance(whole, list):
            parts, self._categories = list(map(_table, whole)), []
            self.searches = max(self.searches, sum(map(_is_search, parts)))
        else:
            parts = [part] if kind in ("content_block_start", "response.output_item.done") else []
            self.searches += sum(map(_is_search, parts))
        self._categories += [_table(each.get("trigger")).get("category") for each in parts if "trigger" in each]

    def _set_hidden(self, hidden: bool) -> None:
        self._hidden, self._hidden_since = self.hidden_seconds, time.monotonic() if hidden else None

    def _usage(self, reported: dict[str, Any], tier: object) -> None:
        usage = _tally(self.usage, reported)
        if isinstance(speed := reported.get("speed") or tier, str):
            usage.speed = speed
        usage.region = _text(reported, "inference_geo") or usage.region
        if "web_search_requests" in (tools := _table(reported.get("server_tool_use"))):
            self.searches = _count(tools, "web_search_requests")  # One that failed is not billed.
        if isinstance(steps := reported.get("iterations"), list):
            self._iterations([_table(step) for step in steps])
        if (cost := _number(reported, "cost")) is not None:
            # With the user's own key at OpenRouter, `cost` is only OpenRouter's fee.
            vendor = _number(_table(reported.get("cost_details")), "upstream_inference_cost")
            self.cost = cost + (vendor if vendor and reported.get("is_byok") else 0)

    def _iterations(self, steps: list[dict[str, Any]]) -> None:
        apart, region = ["compaction", "advisor_message"], self.usage.region
        if last := next((step for step in steps if step.get("type") == "fallback_message"), None):
            # The stream may have begun with the name and the counts of a model that then declined.
            self.model = _text(last, "model") or self.model
            self.usage = _tally(Usage(speed=self.usage.speed, region=region), last)
            apart.append("message")
            steps = self._billed(steps)
        self.extras = [
            (_text(step, "model"), _tally(Usage(region=region), step)) for step in steps if step.get("type") in apart
        ]

    def _billed(self, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
        declined = [step for step in steps if step.get("type") == "message"]
        if len(declined) != len(self._categories):
            return steps
        free = [
            id(step)
            for step, category in zip(declined, self._categories, strict=True)
            if category in _FREE_REFUSALS and not _count(step, "output_tokens")
        ]
        return [step for step in steps if id(step) not in free]


def _is_search(part: dict[str, Any]) -> bool:
    if part.get("type") == "web_search_call":  # Opening a page has no fee.
        return bool(_table(part.get("action")).get("type", "search") == "search")
    return part.get("type") == "server_tool_use" and part.get("name") == "web_search"


def _tally(usage: Usage, reported: dict[str, Any]) -> Usage:
    """Updates `usage` from a reply's report. Counts are running totals, and a later report may leave some out."""
    details = _table(reported.get("input_tokens_details") or reported.get("prompt_tokens_details"))
    if details or "prompt_tokens" in reported:
        usage.input = _count(reported, "prompt_tokens") or _count(reported, "input_tokens")
        usage.cache_read = _count(details, "cached_tokens")
        usage.cache_write = _count(details, "cache_write_tokens") or _count(reported, "cache_creation_input_tokens")
        usage.cache_write_1h = _count(_table(details.get("cache_write_tokens_details")), "ttl_12h_tokens")
    else:
        # Anthropic's `input_tokens` leaves out the cached ones.
        fresh = _count(reported, "input_tokens") or usage.input - usage.cache_read - usage.cache_write
        usage.cache_read = _count(reported, "cache_read_input_tokens") or usage.cache_read
        usage.cache_write = _count(reported, "cache_creation_input_tokens") or usage.cache_write
        hour = _count(_table(reported.get("cache_creation")), "ephemeral_1h_input_tokens")
        usage.cache_write_1h = hour or usage.cache_write_1h
        usage.input = max(fresh, 0) + usage.cache_read + usage.cache_write
    usage.output = _count(reported, "output_tokens") or _count(reported, "completion_tokens") or usage.output
    return usage


def error_message(body: str) -> str:
    """The sentence in an error's body, for people."""
    try:
        document = _table(json.loads(body))
    except (ValueError, RecursionError):
        document = {}
    error = document.get("error") or document
    return str(
        (_table(error).get("message") or _table(error).get("detail") or body) if isinstance(error, dict) else error
    )


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(table: dict[str, Any], key: str) -> str | None:
    value = table.get(key)
    return value if isinstance(value, str) else None


def _number(table: dict[str, Any], key: str) -> float | None:
    value = table.get(key)
    return value if isinstance(value, int | float) and 0 <= value < 2**31 else None


def _count(table: dict[str, Any], key: str) -> int:
    return int(_number(table, key) or 0)


def _characters(value: object) -> int:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in ("type", "role", "id", "signature", "stop_reason")]
    return sum(map(_characters, value)) if isinstance(value, list) else len(value) if isinstance(value, str) else 0
