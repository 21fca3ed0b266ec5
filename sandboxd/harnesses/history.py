"""Leaves parts out of a harness's saved conversation, when the model's API refuses it as it is.

Claude Code, Codex and Pi each keep a conversation as JSON lines, in blocks much like those of the model APIs. A part
is replaced in place, so that every call keeps its result and every entry its parent. No harness may be running on the
files.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from sandboxd.harnesses.channel import Json

NOTE = "[left out by sandboxd]"
_LONG_RESULT = 4000  # characters

_ATTACHMENTS = {"image": "text", "document": "text", "input_image": "input_text", "input_file": "input_text"}
_CALL_INPUTS: dict[str, tuple[str, object]] = {  # A call's type -> the field with its input, and an empty one.
    "tool_use": ("input", {}),
    "toolCall": ("arguments", {}),
    "function_call": ("arguments", "{}"),
    "custom_tool_call": ("input", ""),
}


def fingerprint(prompt: str) -> str:
    """What `History.drop_prompts` knows a prompt by."""
    return hashlib.sha256(prompt.strip().encode(errors="replace")).hexdigest()


class History:
    """A conversation's files, read into memory. Each `drop_` method returns what it left out, in words, or ""."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._saved = {path: path.read_bytes() for path in paths}
        self._entries = {path: [_entry(line) for line in data.split(b"\n")] for path, data in self._saved.items()}

    def drop_attachments(self) -> str:
        count = 0
        for block in self._blocks():
            if kind := _ATTACHMENTS.get(_type(block)):
                count += _replace(block, {"type": kind, "text": NOTE})
            elif _type(block) == "image_generation_call":
                count += _replace(block, _codex_note())
        return _counted(count, "image or document", "images or documents")

    def drop_reasoning(self) -> str:
        count = 0
        for block in self._blocks():
            if _type(block) in ("thinking", "redacted_thinking"):
                count += _replace(block, {"type": "text", "text": NOTE})
            elif _type(block) == "reasoning":
                count += _replace(block, _codex_note())
        return "the model's earlier reasoning" if count else ""

    def drop_prompts(self, fingerprints: Collection[str]) -> str:
        def without(text: str) -> str:
            if fingerprint(text) not in fingerprints:
                return text
            found.add(fingerprint(text))
            return _note_for(text)

        found: set[str] = set()  # A harness may have saved one twice.
        for block in self._blocks():
            if block.get("role") == "user":
                _rewrite(block, "content", without)
        return _counted(len(found), "earlier message that was refused", "earlier messages that were refused")

    def drop_last_tool_calls(self) -> str:
        """Leave out the inputs and results of the last tool calls.

        The API took everything before these, so what it refuses is most likely in them.
        """
        steps = [block for block in self._blocks() if _type(block) in _CALL_INPUTS or _result_field(block)][::-1]
        results = list(takewhile(_result_field, steps))
        calls = list(takewhile(lambda block: not _result_field(block), steps[len(results) :]))
        changed = sum(_rewrite(result, _result_field(result), _note_for) for result in results)
        for call in calls:
            field, empty = _CALL_INPUTS[_type(call)]
            changed += call.get(field) != empty
            call[field] = empty
        which = "tool call" if len(calls) < 2 else f"{len(calls)} tool calls"
        return f"the input and output of the last {which}" if changed else ""

    def drop_long_results(self) -> str:
        def shortened(text: str) -> str:
            keep = _LONG_RESULT // 4
            return f"{text[:keep]}\n{NOTE}\n{text[-keep:]}" if len(text) > _LONG_RESULT else text

        results = [block for block in self._blocks() if _result_field(block)]
        count = sum(_rewrite(result, _result_field(result), shortened) for result in results)
        return f"the middle of {_counted(count, 'long tool result', 'long tool results')}" if count else ""

    def save(self) -> None:
        for path, data in self._saved.items():
            lines = zip(data.split(b"\n"), self._entries[path], strict=True)
            _write(path, b"\n".join(old if entry == _entry(old) else _line(entry, len(old)) for old, entry in lines))

    def restore(self) -> None:
        """Put the files back as they were read."""
        for path, data in self._saved.items():
            _write(path, data)

    def _blocks(self) -> list[Json]:
        """Every message and block that the model is shown, in order. The rest of an entry is the harness's own."""
        entries = (entry for entries in self._entries.values() for entry in entries)
        shown = (e.get("payload") if _type(e) in ("response_item", "compacted") else e.get("message") for e in entries)
        return [block for part in shown for block in _walk(part)]


def _entry(line: bytes) -> Json:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def _line(entry: Json, size: int) -> bytes:
    """An entry as a JSON line, padded to its old size, since Codex's index and its forks know a line by its offset."""
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").ljust(size)


def _write(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_bytes(data)
    draft.replace(path)


def _walk(value: object) -> Iterator[Json]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(item)
    elif isinstance(value, dict):
        yield value
        for field in ("content", "output", "replacement_history"):  # A tool's input is no block, whatever it holds.
            yield from _walk(value.get(field))


def _type(block: Json) -> str:
    return str(block.get("type"))


def _result_field(block: Json) -> str:
    """The field with the output, if this is a tool's result."""
    if _type(block).endswith("_call_output"):
        return "output"
    return "content" if _type(block) == "tool_result" or block.get("role") == "toolResult" else ""


def _replace(block: Json, new: Json) -> int:
    block.clear()
    block.update(new)
    return 1


def _rewrite(block: Json, field: str, change: Callable[[str], str]) -> bool:
    """Change each text in a field that holds a string or a list of blocks. True if any differs."""
    content = block.get(field)
    places = [(part, "text") for part in content] if isinstance(content, list) else [(block, field)]
    changed = False
    for holder, key in places:
        if isinstance(holder, dict) and isinstance(old := holder.get(key), str):
            holder[key] = change(old)
            changed |= holder[key] != old
    return changed


def _note_for(text: str) -> str:
    """The note that replaces a text. It is never longer than the text, so that its line keeps its size."""
    return NOTE if len(text) >= len(NOTE) else text and "-"


def _codex_note() -> Json:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": NOTE}]}


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}" if count else ""
