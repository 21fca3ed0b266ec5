"""One reply, as each API streams it."""

import base64
import json
import os
from dataclasses import dataclass

from sandboxd.scripted.conversation import Json, Protocol
from sandboxd.scripted.steps import PNG, Call, Fail, Say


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


_PIECE_CHARACTERS = 4  # About one token.
_MOST_PIECES = 100  # In each half. A long text gets longer pieces, so that megabytes stay quick.
_PICTURE = base64.b64encode(PNG).decode()


def _id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def _pieces(text: str) -> list[str]:
    size = max(_PIECE_CHARACTERS, -(-len(text) // _MOST_PIECES))
    return [text[start : start + size] for start in range(0, len(text), size)]


def _halves(step: Say | Call) -> tuple[str, str]:
    text = step.text if isinstance(step, Say) else step.input
    text = text if isinstance(text, str) else json.dumps(text)
    return text[: len(text) // 2], "" if isinstance(step, Call) and step.cut else text[len(text) // 2 :]


def _ending(step: Say | Call, *, cut: str, refused: str, called: str, said: str) -> str:
    if step.cut:
        return cut
    if isinstance(step, Call):
        return called
    return refused if step.refusal else said


def _messages(step: Say | Call, model: str, usage: Usage) -> Reply:
    def deltas(index: int, kind: str, key: str, text: str) -> list[Json]:
        return [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
            for piece in ([text] if key == "signature" else _pieces(text))
        ]

    counts = {
        "input_tokens": usage.input - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": model, "content": []}
    head: list[Json] = [{"type": "message_start", "message": {**message, "stop_reason": None, "usage": counts}}]
    content: list[Json] = []
    if step.thinking:
        content.append({"type": "thinking", "thinking": step.thinking, "signature": "c2NyaXB0ZWQ="})
        blank = {"type": "thinking", "thinking": "", "signature": ""}
        head += [
            {"type": "content_block_start", "index": 0, "content_block": blank},
            *deltas(0, "thinking_delta", "thinking", step.thinking),
            *deltas(0, "signature_delta", "signature", content[0]["signature"]),
            {"type": "content_block_stop", "index": 0},
        ]
    index = len(content)
    empty: Json
    if isinstance(step, Say):
        content.append({"type": "text", "text": step.text})
        empty, kind, key = {"text": ""}, "text_delta", "text"
    else:
        given = {} if step.cut else step.input
        content.append({"type": "tool_use", "id": _id("toolu_"), "name": step.name, "input": given})
        empty, kind, key = {"input": {}}, "input_json_delta", "partial_json"
    first, second = (deltas(index, kind, key, half) for half in _halves(step))
    stop = _ending(step, cut="max_tokens", refused="refusal", called="tool_use", said="end_turn")
    head += [{"type": "content_block_start", "index": index, "content_block": content[-1] | empty}, {"type": "ping"}]
    tail: list[Json] = [
        {"type": "content_block_stop", "index": index},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": usage.output}},
        {"type": "message_stop"},
    ]
    whole = {**message, "content": content, "stop_reason": stop, "usage": {**counts, "output_tokens": usage.output}}
    return Reply(head + first, second + tail, whole)


def _responses(step: Say | Call, model: str, usage: Usage) -> Reply:
    response = {"id": _id("resp_"), "object": "response", "created_at": 0, "model": model, "output": []}
    head: list[Json] = [{"type": "response.created", "response": {**response, "status": "in_progress"}}]
    output: list[Json] = []

    def add(item: Json, empty: Json) -> Json:
        """Begin an item, and return the fields by which its events name it."""
        output.append(item)
        begun = {**item, **empty, "status": "in_progress"}
        head.append({"type": "response.output_item.added", "output_index": len(output) - 1, "item": begun})
        return {"item_id": item["id"], "output_index": len(output) - 1}

    def done() -> Json:
        return {"type": "response.output_item.done", "output_index": len(output) - 1, "item": output[-1]}

    def deltas(kind: str, place: Json, text: str) -> list[Json]:
        return [{"type": f"response.{kind}.delta", **place, "delta": piece} for piece in _pieces(text)]

    if step.thinking:
        summary = {"type": "summary_text", "text": step.thinking}
        thought = {"type": "reasoning", "id": _id("rs_"), "summary": [summary], "encrypted_content": "c2NyaXB0ZWQ="}
        place = add(thought, {"summary": []}) | {"summary_index": 0}
        head.append({"type": "response.reasoning_summary_part.added", **place, "part": {**summary, "text": ""}})
        head += [*deltas("reasoning_summary_text", place, step.thinking), done()]
    if isinstance(step, Say) and step.image:
        add({"type": "image_generation_call", "id": _id("ig_"), "status": "completed", "result": _PICTURE}, {})
        head.append(done())
    text = "".join(_halves(step))
    unfinished = _ending(step, cut="max_output_tokens", refused="content_filter", called="", said="")
    status = "incomplete" if unfinished else "completed"
    if isinstance(step, Say):
        kind, part = "output_text", {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": _id("msg_"), "role": "assistant", "content": [part], "status": status}
        place = add(item, {"content": []}) | {"content_index": 0}
        head.append({"type": "response.content_part.added", **place, "part": {**part, "text": ""}})
    else:
        custom = isinstance(step.input, str)
        name, key, prefix = ("custom_tool_call", "input", "ctc_") if custom else ("function_call", "arguments", "fc_")
        item = {"type": name, "id": _id(prefix), "call_id": _id("call_"), "name": step.name, key: text}
        if "." in step.name:
            item["namespace"], _, item["name"] = step.name.partition(".")
        kind, place = f"{name}_{key}", add(item | {"status": status}, {key: ""})
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input + usage.output,
    }
    whole: Json = {**response, "status": status, "output": output, "usage": counts}
    if unfinished:
        whole["incomplete_details"] = {"reason": unfinished}
    first, second = (deltas(kind, place, half) for half in _halves(step))
    return Reply(head + first, [*second, done(), {"type": f"response.{status}", "response": whole}], whole)


def _chat(step: Say | Call, model: str, usage: Usage) -> Reply:
    """Reasoning and images have no place in OpenAI's own Chat Completions. They are sent as OpenRouter sends them."""
    text = "".join(_halves(step))
    opening: list[Json] = [{"role": "assistant"}, *({"reasoning": piece} for piece in _pieces(step.thinking))]
    message: Json = {"role": "assistant"} | ({"reasoning": step.thinking} if step.thinking else {})
    halves: list[list[Json]]
    if isinstance(step, Say):
        message["content"] = text
        if step.image:
            message["images"] = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PICTURE}"}}]
            opening.append({"images": message["images"]})
        halves = [[{"content": piece} for piece in _pieces(half)] for half in _halves(step)]
    else:
        call = {"index": 0, "id": _id("call_"), "type": "function"}
        message["tool_calls"] = [{**call, "function": {"name": step.name, "arguments": text}}]
        opening.append({"tool_calls": [{**call, "function": {"name": step.name, "arguments": ""}}]})
        halves = [
            [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in _pieces(half)]
            for half in _halves(step)
        ]
    counts = {
        "prompt_tokens": usage.input,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    chunk = {"id": _id("chatcmpl-"), "object": "chat.completion.chunk", "created": 0, "model": model}

    def event(delta: Json, reason: str | None = None) -> Json:
        return {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    stop = _ending(step, cut="length", refused="content_filter", called="tool_calls", said="stop")
    choice = {"index": 0, "message": message, "finish_reason": stop}
    whole = {**chunk, "object": "chat.completion", "choices": [choice], "usage": counts}
    tail = [*map(event, halves[1]), event({}, stop), {**chunk, "choices": [], "usage": counts}]
    return Reply([*map(event, opening + halves[0])], tail, whole)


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


def encode(event: Json) -> bytes:
    return ((f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n").encode()
