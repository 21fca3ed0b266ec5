"""Spans as a pure function of a thread and its log, named by OpenTelemetry's GenAI conventions.

No span can be an orphan: each hangs on a turn, which always settles, or on its thread's spawn span, which ends at once.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from sandboxd.rules.event_types import (
    Failover,
    McpCalled,
    ModelCalled,
    ThreadCreated,
    ToolFinished,
    ToolStarted,
    TurnSettled,
)
from sandboxd.rules.ids import span_id
from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.telemetry import SPAN_EVENTS

TRACED_EVENTS = SPAN_EVENTS | {"turn.queued", "turn.started", "tool.started"}
"""The events that `build` needs. For prompts it also needs `message.consumed` and the messages that those name."""

CONTENT_CHARACTERS = 16_000
_NAME_CHARACTERS = 200

Kind = Literal["spawn", "turn", "model", "tool", "sandbox", "failover", "check"]
Attributes = dict[str, str | int | float | bool]
_MaybeAttributes = Mapping[str, str | int | float | bool | None]


@dataclass
class Span:
    kind: Kind
    name: str
    trace_id: str
    span_id: str
    parent_span_id: str | None
    thread_id: str
    seq: int
    """Its place in the transcript."""
    start: float
    end: float | None
    """None while it runs."""
    ended_by: int | None
    """The event that ended it, whose outbox row exports it."""
    attributes: Attributes
    error: str | None = None
    detail: str | None = None
    links: list[str] = field(default_factory=list)
    content: Attributes = field(default_factory=dict)
    """Attributes with people's and agents' words, which leave the server only when that is switched on."""


def build(
    thread: Thread, events: Iterable[Event], project: str | None = None, answers: Mapping[int, str | None] | None = None
) -> list[Span]:
    """The spans of `events`, which are in order. `answers`, by turn, asks for content as well."""
    builder = _Builder(thread, project, answers)
    for event in events:
        builder.take(event)
    return builder.spans


class _Builder:
    def __init__(self, thread: Thread, project: str | None, answers: Mapping[int, str | None] | None) -> None:
        self.spans: list[Span] = []
        self._thread = thread
        self._answers = answers
        self._turns: dict[int, Span] = {}
        self._open_tools: dict[int, dict[str, Span]] = defaultdict(dict)
        self._texts: dict[str, str] = {}
        self._prompts: dict[int, list[str]] = defaultdict(list)
        self._common = {
            "sandboxd.thread.id": thread.id,
            "sandboxd.root.id": thread.root_id,
            "sandboxd.sandbox.id": thread.sandbox_id,
            "sandboxd.project.id": thread.project_id,
            "sandboxd.project.name": project,
            "user.id": thread.user,
            "gen_ai.conversation.id": thread.id,
        }

    def take(self, event: Event) -> None:
        fields = event.fields
        match fields["type"]:
            case "thread.created":
                self._spawned(event, fields)
            case "turn.queued":
                self._turn(event)
            case "turn.started":
                span = self._turn(event)
                span.attributes["sandboxd.turn.queued_seconds"] = round(event.at - span.start, 6)
                self._name_agent(span, "invoke_agent", fields["provider"], fields["model"])
            case "turn.settled":
                self._settled(event, fields)
            case "model.call":
                self._model_call(event, fields)
            case "mcp.call":
                self._mcp_call(event, fields)
            case "tool.started" | "tool.finished":
                self._tool(event, fields)
            case "sandbox.step":
                span = self._add(event, "sandbox", f"sandbox {_word(fields['step'])}", {}, fields["duration"])
                if error := fields["error"]:
                    self._fail(span, error)
            case "check.finished":
                span = self._add(
                    event, "check", "check", {"process.exit.code": fields["exit_code"]}, fields["duration"]
                )
                if fields["exit_code"] != 0:
                    self._fail(span, "check")
            case "failover":
                self._failover(event, fields)
            case "message.consumed":
                if text := self._texts.pop(fields["message_id"], None):
                    self._prompts[event.turn].append(text)
            case "message" | "notice" | "question" | "limit.warning" | "setup.outdated" | "service.failed":
                self._texts[fields["message_id"]] = fields["text"]

    def _add(self, event: Event, kind: Kind, name: str, attributes: _MaybeAttributes, duration: float = 0) -> Span:
        """A span that ends with `event`, under that event's turn."""
        thread = self._thread
        known = {**self._common, "sandboxd.turn": event.turn or None, **attributes}
        span = Span(
            kind=kind,
            name=name,
            trace_id=thread.trace_id,
            span_id=span_id(thread.id, kind, event.seq),
            parent_span_id=span_id(thread.id, "turn", event.turn) if event.turn else span_id(thread.id, "spawn"),
            thread_id=thread.id,
            seq=event.seq,
            start=max(event.at - _amount(duration), 0),
            end=event.at,
            ended_by=event.seq,
            attributes={key: value for key, value in known.items() if value is not None},
        )
        self.spans.append(span)
        return span

    def _fail(self, span: Span, error: object, detail: object = None) -> None:
        span.error = span.attributes["error.type"] = _word(error)
        span.detail = _text(detail) if detail else None

    def _keep(self, span: Span, key: str, value: object) -> None:
        if self._answers is not None and value:
            span.content[key] = _text(value)

    def _name_agent(self, span: Span, operation: str, provider: str | None, model: str | None) -> None:
        harness = provider or self._thread.provider
        name = self._thread.agent or harness
        span.name = f"{operation} {name}"
        span.attributes |= {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": name,
            "gen_ai.agent.id": self._thread.id,
            "gen_ai.provider.name": harness,
        }
        if model:
            span.attributes["gen_ai.request.model"] = _word(model)
        self._keep(span, "sandboxd.thread.title", self._thread.title)

    def _spawned(self, event: Event, fields: ThreadCreated) -> None:
        span = self._add(event, "spawn", "", {"sandboxd.parent.id": self._thread.parent_id})
        span.span_id, span.parent_span_id = span_id(self._thread.id, "spawn"), self._thread.parent_span_id
        span.start = min(span.start, self._thread.created_at)
        self._name_agent(span, "create_agent", fields["provider"], fields["model"])

    def _turn(self, event: Event) -> Span:
        if event.turn not in self._turns:
            duration = event.fields["duration"] if event.fields["type"] == "turn.settled" else 0
            span = self._turns[event.turn] = self._add(event, "turn", "", {}, duration)
            span.span_id = span_id(self._thread.id, "turn", event.turn)
            span.parent_span_id = span_id(self._thread.id, "spawn")
            span.end = span.ended_by = None
            self._name_agent(span, "invoke_agent", None, None)
        return self._turns[event.turn]

    def _settled(self, event: Event, fields: TurnSettled) -> None:
        span = self._turn(event)
        span.end, span.ended_by = event.at, event.seq
        span.attributes["sandboxd.turn.status"] = fields["status"]
        span.links = [span_id(cause["thread_id"], "turn", cause["turn"]) for cause in fields["cause"]]
        if fields["status"] == "failed":
            self._fail(span, fields["reason"], fields["detail"])
        for tool in self._open_tools.pop(event.turn, {}).values():
            tool.end, tool.ended_by = max(event.at, tool.start), event.seq
            tool.attributes["sandboxd.tool.unfinished"] = True
        if self._answers is not None:
            if prompts := self._prompts.pop(event.turn, None):
                share = CONTENT_CHARACTERS // len(prompts)
                span.content["gen_ai.input.messages"] = json.dumps([_message("user", text[:share]) for text in prompts])
            if answer := self._answers.get(event.turn):
                finish = "stop" if fields["status"] == "completed" else "error"
                reply = {**_message("assistant", answer[:CONTENT_CHARACTERS]), "finish_reason": finish}
                span.content["gen_ai.output.messages"] = json.dumps([reply])

    def _model_call(self, event: Event, call: ModelCalled) -> None:
        model, written = _word(call["model"]), int(_amount(call["cache_write_tokens"]))
        attributes: _MaybeAttributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _word(call.get("upstream")),
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": int(_amount(call["input_tokens"])),
            "gen_ai.usage.output_tokens": int(_amount(call["output_tokens"])),
            "gen_ai.usage.cache_read.input_tokens": int(_amount(call["cache_read_tokens"])),
            "gen_ai.usage.cache_write.input_tokens": written,
            "gen_ai.usage.cache_creation.input_tokens": written,  # Its former name, the only one that Phoenix reads.
            "http.response.status_code": int(_amount(call.get("http_status"))) or None,
            "sandboxd.cost_usd": _amount(call["cost_usd"]),
            **{f"sandboxd.usage.{flag}": True for flag in ("estimated", "cut", "self_reported") if call.get(flag)},
        }
        span = self._add(event, "model", f"chat {model}", attributes, call["duration"])
        if call.get("failure"):
            self._fail(span, call["failure"], call.get("detail"))

    def _mcp_call(self, event: Event, call: McpCalled) -> None:
        method, tool = ("tools/list", None) if call["tool"] is None else ("tools/call", _word(call["tool"]))
        attributes = {"mcp.method.name": method, "gen_ai.tool.name": tool, "sandboxd.mcp.server": call["server"]}
        span = self._add(event, "tool", f"{method} {tool or call['server']}", attributes, call["duration"])
        if call["failure"]:
            self._fail(span, call["failure"], call["detail"])

    def _tool(self, event: Event, fields: ToolStarted | ToolFinished) -> None:
        turn = self._turns.get(event.turn)
        if turn and turn.end is not None:
            return  # The turn's end has already ended its tools, and a span is exported once.
        name, call_id = _word(fields["name"]), _word(fields["call_id"])
        span = self._open_tools[event.turn].pop(call_id, None)
        if span is None:
            facts = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
            span = self._add(event, "tool", f"execute_tool {name}", facts)
        if fields["type"] == "tool.started":
            span.end = span.ended_by = None
            self._open_tools[event.turn][call_id] = span
            self._keep(span, "gen_ai.tool.call.arguments", fields.get("input"))
            return
        # Id and times come from this event alone, so that the exporter need not search the log for the start.
        span.span_id, span.ended_by = span_id(self._thread.id, "tool", event.seq), event.seq
        span.start, span.end = max(event.at - _amount(fields["duration"]), 0), event.at
        self._keep(span, "gen_ai.tool.call.result", fields["output"])
        if fields["is_error"]:
            self._fail(span, "tool_error")

    def _failover(self, event: Event, fields: Failover) -> None:
        failed, successor = _word(fields["from"]), _word(fields["to"])
        attributes = {"sandboxd.failover.from": failed, "sandboxd.failover.to": successor}
        span = self._add(event, "failover", f"failover {failed}", attributes, fields["duration"])
        self._fail(span, fields["reason"], fields["detail"])


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


# A sandbox chooses what its events hold, and one value that OTLP cannot encode would hold up the whole outbox.


def _text(value: object, limit: int = CONTENT_CHARACTERS) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:limit].encode(errors="replace").decode()


def _word(value: object) -> str:
    return _text(value or "unknown", _NAME_CHARACTERS)


def _amount(value: object) -> float:
    return float(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0.0
