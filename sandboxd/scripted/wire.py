"""One reply, as each API streams it."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass

from sandboxd.scripted.conversation import Json, Protocol
from sandboxd.scripted.steps import Call, Fail, Say


@dataclass(frozen=True)
class Usage:
    """What every reply reports. `input` includes `cached`."""

    input: int = 1000
    cached: int = 400
    output: int = 100


@dataclass(frozen=True)
class Reply:
    """`head` and `tail` are the stream's events before and after its midpoint; `whole` is the unstreamed answer."""

    head: list[Json]
    tail: list[Json]
    whole: Json


def _id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def _halves(step: Say | Call) -> tuple[str, str]:
    text = step.text if isinstance(step, Say) else step.input
    text = text if isinstance(text, str) else json.dumps(text)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _messages(step: Say | Call, model: str, usage: Usage) -> Reply:
    def block(index: int, start: Json, *deltas: Json) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    counts = {
        "input_tokens": usage.input - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": model, "content": []}
    events: list[Json] = [{"type": "message_start", "message": {**message, "stop_reason": None, "usage": counts}}]
    content: Json
    if isinstance(step, Say):
        if step.thinking:
            thought = {"type": "thinking_delta", "thinking": step.thinking}
            signature = {"type": "signature_delta", "signature": "c2NyaXB0ZWQ="}
            events += block(0, {"type": "thinking", "thinking": "", "signature": ""}, thought, signature)
        content, stop = {"type": "text", "text": step.text}, "refusal" if step.refusal else "end_turn"
        deltas = ({"type": "text_delta", "text": half} for half in _halves(step))
        events += block(int(bool(step.thinking)), {**content, "text": ""}, *deltas)
    else:
        content, stop = {"type": "tool_use", "id": _id("toolu_"), "name": step.name, "input": step.input}, "tool_use"
        deltas = ({"type": "input_json_delta", "partial_json": half} for half in _halves(step))
        events += block(0, {**content, "input": {}}, *deltas)
    events += [
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": usage.output}},
        {"type": "message_stop"},
    ]
    whole = {**message, "content": [content], "stop_reason": stop, "usage": {**counts, "output_tokens": usage.output}}
    return Reply(events[:-4], events[-4:], whole)


def _responses(step: Say | Call, model: str, usage: Usage) -> Reply:
    text = "".join(_halves(step))
    item: Json
    empty: Json
    if isinstance(step, Say):
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": _id("msg_"), "role": "assistant", "content": [part]}
        empty, delta = {"content": []}, "output_text"
    elif isinstance(step.input, str):
        item = {"type": "custom_tool_call", "id": _id("ctc_"), "call_id": _id("call_"), "name": step.name}
        item["input"], empty, delta = text, {"input": ""}, "custom_tool_call_input"
    else:
        item = {"type": "function_call", "id": _id("fc_"), "call_id": _id("call_"), "name": step.name}
        item["arguments"], empty, delta = text, {"arguments": ""}, "function_call_arguments"
    item["status"] = "completed"
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    response = {"id": _id("resp_"), "object": "response", "created_at": 0, "model": model, "output": []}
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }
    whole = {**response, "status": "completed", "output": [item], "usage": counts}
    events: list[Json] = [
        {"type": "response.created", "response": {**response, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **empty, "status": "in_progress"}},
    ]
    if isinstance(step, Say):
        events.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
    events += [
        *({"type": f"response.{delta}.delta", **place, "delta": half} for half in _halves(step)),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return Reply(events[:-3], events[-3:], whole)


def _chat(step: Say | Call, model: str, usage: Usage) -> Reply:
    first, second = _halves(step)
    deltas: list[Json]
    message: Json
    if isinstance(step, Say):
        deltas, message = [{"content": first}, {"content": second}], {"content": step.text}
        stop = "content_filter" if step.refusal else "stop"
    else:
        call = {"index": 0, "id": _id("call_"), "type": "function"}
        deltas = [
            {"tool_calls": [{**call, "function": {"name": step.name, "arguments": first}}]},
            {"tool_calls": [{"index": 0, "function": {"arguments": second}}]},
        ]
        message = {"tool_calls": [{**call, "function": {"name": step.name, "arguments": first + second}}]}
        stop = "tool_calls"
    counts = {
        "prompt_tokens": usage.input,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    chunk = {"id": _id("chatcmpl-"), "object": "chat.completion.chunk", "created": 0, "model": model}
    events: list[Json] = [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in (({"role": "assistant", **deltas[0]}, None), (deltas[1], None), ({}, stop))
    ]
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": stop}
    whole = {**chunk, "object": "chat.completion", "choices": [choice], "usage": counts}
    return Reply(events[:1], [*events[1:], {**chunk, "choices": [], "usage": counts}], whole)


def reply(protocol: Protocol, step: Say | Call, model: str, usage: Usage) -> Reply:
    return {"messages": _messages, "responses": _responses, "chat": _chat}[protocol](step, model, usage)


_ERROR_CODES = {  # status -> Anthropic's type, OpenAI's code
    400: ("invalid_request_error", "invalid_request"),
    401: ("authentication_error", "invalid_api_key"),
    402: ("billing_error", "insufficient_quota"),
    403: ("permission_error", "permission_denied"),
    404: ("not_found_error", "model_not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
    503: ("overloaded_error", "server_is_overloaded"),
    529: ("overloaded_error", "server_is_overloaded"),
}


def error(protocol: Protocol, step: Fail) -> Json:
    """The body of a failed request, or the event that fails a stream."""
    if step.body is not None:
        return step.body
    anthropic, openai = _ERROR_CODES.get(step.status, ("api_error", "server_error"))
    if protocol == "messages":
        return {"type": "error", "error": {"type": step.code or anthropic, "message": step.message}}
    cause = {"type": step.code or openai, "code": step.code or openai, "message": step.message, "param": None}
    if protocol == "responses" and step.midstream:
        return {"type": "response.failed", "response": {"id": _id("resp_"), "status": "failed", "error": cause}}
    return {"error": cause}


def encode(events: list[Json]) -> bytes:
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    ).encode()
