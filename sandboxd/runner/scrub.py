"""What happens to text before it enters the log: secrets are masked, and huge events are cut."""

import json
import re
from collections.abc import Iterable
from typing import Any

MASK = "***"
LARGEST_EVENT = 8 * 2**20  # characters of text in one event
# The runner's own vocabulary, which a short secret such as "1" or "true" must not garble.
_NAMES = {"type", "thread", "stream", "status", "reason", "message_id", "request_id", "call_id", "provider", "model"}
_SHORTEST_LINE = 16  # A shorter line of a secret, such as a brace, is ordinary text too.
# `env` prints a thread's token, and whoever may only read its log must not get to act as the thread.
_TOKEN = re.compile(r"sbx_[a-z]{4,7}_(?:[a-z]{2}-[0-9a-f]{14}_)?[0-9a-f]{40,48}")
_TOKEN_START = re.compile(r"sbx_[a-z0-9_-]{0,65}\Z")


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = {value.strip() for value in values} - {""}
        self._forms = sorted({form for value in self.values for form in _forms(value)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms))) if self._forms else None

    def mask(self, text: str) -> str:
        return _TOKEN.sub(MASK, self._pattern.sub(MASK, text) if self._pattern else text)

    def split(self, text: str) -> tuple[str, str]:
        """For a stream: the masked text that can go out now, and the end that may be the start of a secret."""
        starts = [start for form in self._forms for start in _unfinished(text, form)]
        if token := _TOKEN_START.search(text, max(0, len(text) - 70)):
            starts.append(token.start())
        if not starts:
            return self.mask(text), ""
        done = 0
        for match in self._pattern.finditer(text) if self._pattern else ():
            if any(done <= start <= match.start() for start in starts):
                break
            done = match.end()
        held = min((start for start in starts if start >= done), default=len(text))
        return self.mask(text[:held]), text[held:]

    def clean(self, event: dict[str, Any]) -> dict[str, Any]:
        """An event with no secret and no lone surrogate in it, and no larger than the limit."""
        room = LARGEST_EVENT

        def visit(value: Any) -> Any:
            nonlocal room
            if isinstance(value, dict):
                return {visit(key): visit(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [visit(item) for item in value]
            if not isinstance(value, str):
                return value
            text = self.mask(value if value.isascii() else value.encode(errors="replace").decode())
            keep = max(room, 256)
            room -= len(text)
            return text if len(text) <= keep else f"{text[:keep]}\n[sandboxd cut {len(text) - keep} more characters]"

        return {key: value if key in _NAMES else visit(value) for key, value in event.items()}


def _forms(value: str) -> set[str]:
    """A secret as tools print it: whole, inside JSON, or line by line, as `grep` and `cat -n` do."""
    lines = {line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_LINE}
    return {value, json.dumps(value)[1:-1], *lines}


def _unfinished(text: str, secret: str) -> Iterable[int]:
    """Each place from which the rest of `text` is a proper prefix of `secret`."""
    start = max(0, len(text) - len(secret) + 1)
    while (start := text.find(secret[0], start)) >= 0:
        if secret.startswith(text[start:]):
            yield start
        start += 1
