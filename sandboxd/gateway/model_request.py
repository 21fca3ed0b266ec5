"""Checks a model request, amends it where it could not be counted, and notes what bears on its cost."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from sandboxd.errors import Forbidden, Invalid
from sandboxd.gateway.allowlist import Json, RequestContents, Screen
from sandboxd.gateway.base import Caller
from sandboxd.models.upstreams import MODEL_ID, Upstream

_WEB_USES = 10
"""The limit that a web tool gets if it has none."""
_OUTPUT_LIMITS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
_TRIMMING = ("context_management", "truncation", "transforms", "thinking", "reasoning")


@dataclass(frozen=True)
class Attempt:
    """One model that may answer the request."""

    model: str | None
    """None if the vendor chooses it."""
    max_output: int | None
    speed: str | None


@dataclass(frozen=True)
class ModelRequest:
    endpoint: str
    body: bytearray
    """As the upstream is to get it."""
    model: str
    attempts: list[Attempt]
    """The model that was asked for, then its fallbacks."""
    contents: RequestContents
    choices: int
    web_uses: int
    compacts: bool
    """The vendor may first summarize the conversation, in a pass of its own."""
    trimming: str
    """The settings by which the vendor may leave out some of the conversation, and so not count it."""

    @property
    def is_free(self) -> bool:
        return self.endpoint == "messages/count_tokens"


def read(
    upstream: Upstream, endpoint: str, body: bytearray, caller: Caller, may_call: Callable[[str], bool]
) -> ModelRequest:
    """Parses, checks and amends a request's body.

    `may_call` says whether the caller's provider may use a model of this upstream.
    """
    screen = Screen(endpoint, upstream.name, upstream.config.allow, caller.project, caller.web_tools)
    try:
        request = _parse(body)
        screen.request(request)
    except RecursionError:
        raise Invalid("invalid_request", "the body is nested too deeply") from None
    model = _model(request.get("model"))
    if request.get("background"):
        raise Invalid("invalid_request", "a `background` response could be neither counted nor stopped; stream it")
    if not may_call(model):
        raise Forbidden("model_not_found", f"`models` under [providers] does not allow this thread to call {model}")
    amended = [
        _drop_fallbacks(request, may_call),
        # OpenRouter always reports usage, and a server that is only compatible may refuse the option.
        upstream.protocol == "openai" and endpoint == "chat/completions" and _ask_for_usage(request),
        upstream.protocol == "openai" and _drop_stored_ids(screen.found),
        _limit_web_uses(request, screen.found),
    ]
    attempts = _attempts(request, model)
    for attempt in attempts:
        screen.model(attempt.model or "")
    choices = 1 if request.get("n") is None else _positive(request["n"])
    if not choices:
        raise Invalid("invalid_request", "`n` must be a whole number above 0")
    return ModelRequest(
        endpoint,
        bytearray(json.dumps(request).encode()) if any(amended) else body,
        model,
        attempts,
        screen.found,
        choices,
        _web_uses(request, screen.found),
        "compact" in json.dumps(request.get("context_management")),
        json.dumps([request.get(key) for key in _TRIMMING]),
    )


def _parse(body: bytearray) -> Json:
    try:
        request = json.loads(body, object_pairs_hook=_without_repeats)
    except ValueError:
        request = None
    if not isinstance(request, dict):
        raise Invalid("invalid_request", "the body must be a JSON object that names a `model`")
    return request


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    """Builds a JSON object, and refuses a repeated key.

    The upstream might read the first of two values, where the checks read the last.
    """
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = next(key for (key, _), first in zip(pairs, [*found, None], strict=False) if key != first)
        raise Invalid("invalid_request", f"the body has the key {repeated[:80]!r} twice in one object")
    return found


def _model(name: object) -> str:
    if not isinstance(name, str) or not MODEL_ID.fullmatch(name):
        raise Invalid("invalid_request", "the body must be a JSON object that names a `model`, as each fallback must")
    return name


def _positive(value: object) -> int | None:
    return min(value, 2**31) if isinstance(value, int) and value > 0 else None


def _fallbacks(request: Json, key: str) -> list[Json]:
    """The request's fallback models, each as an object.

    Anthropic's `fallbacks` are objects or the word `default`, and OpenRouter's `models` are names.
    """
    listed = request.get(key) or []
    if not isinstance(listed, list):
        return [{"model": None}]
    entries = [each if isinstance(each, dict) else {"model": each} for each in listed]
    return [each | {"model": _model(each.get("model"))} for each in entries]


def _drop_fallbacks(request: Json, may_call: Callable[[str], bool]) -> bool:
    """Removes the fallback models that the thread may not call.

    Pi names fallbacks of its own, so they are not refused.
    """
    dropped = False
    for key in ("fallbacks", "models"):
        allowed = [may_call(str(each["model"] or "default")) for each in _fallbacks(request, key)]
        if not all(allowed):
            listed, dropped = request.pop(key), True
            if isinstance(listed, list) and any(allowed):
                request[key] = [each for each, stays in zip(listed, allowed, strict=True) if stays]
    return dropped


def _attempts(request: Json, model: str) -> list[Attempt]:
    def attempt(own: Json) -> Attempt:
        fields = request | {key: value for key, value in own.items() if value is not None}
        limits = [_positive(fields[key]) for key in _OUTPUT_LIMITS if fields.get(key) is not None]
        speed = fields.get("speed") or fields.get("service_tier")
        most = max(filter(None, limits)) if limits and all(limits) else None
        return Attempt(str(own["model"]) if own["model"] else None, most, str(speed) if speed else None)

    first: Json = {"model": model}
    return [attempt(each) for each in (first, *_fallbacks(request, "fallbacks"), *_fallbacks(request, "models"))]


def _ask_for_usage(request: Json) -> bool:
    """Makes a Chat stream report its usage, which it does only when asked."""
    options = request.get("stream_options") or {}
    if not request.get("stream") or not isinstance(options, dict) or options.get("include_usage"):
        return False
    request["stream_options"] = options | {"include_usage": True}
    return True


def _drop_stored_ids(contents: RequestContents) -> bool:
    """Removes the ids of reasoning items that could refer to stored state, and says whether there were any.

    Compatible servers give such items too, with their text in them, so they are not refused.
    """
    for item in contents.bare_reasoning:
        del item["id"]
    return bool(contents.bare_reasoning)


def _limits_of_web_tools(request: Json, contents: RequestContents) -> list[tuple[Json, str]]:
    """Where each limit on the use of a web tool belongs. The Responses API has one for all its tools."""
    own = [tool for tool in contents.web_tools if not str(tool["type"]).startswith("openrouter:")]
    return [(request, "max_tool_calls")] if own and "input" in request else [(tool, "max_uses") for tool in own]


def _limit_web_uses(request: Json, contents: RequestContents) -> bool:
    unlimited = [
        (place, key) for place, key in _limits_of_web_tools(request, contents) if not _positive(place.get(key))
    ]
    for place, key in unlimited:
        place[key] = _WEB_USES
    return bool(unlimited)


def _web_uses(request: Json, contents: RequestContents) -> int:
    limited = sum(_positive(place[key]) or 0 for place, key in _limits_of_web_tools(request, contents))
    return limited or (_WEB_USES if contents.web_tools or contents.searches_itself else 0)
