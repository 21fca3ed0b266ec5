"""What happens to text before it enters the log: secrets are masked, and huge events are cut."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

from sandboxd.rules.event_types import RunnerEvent

MASK = "***"
LARGEST_EVENT = 8 * 2**20  # characters of text in one event
# The runner's own vocabulary, which a short secret such as "1" or "true" must not garble.
_NAMES = {"type", "thread", "stream", "status", "reason", "message_id", "request_id", "call_id", "provider", "model"}
_NAMES |= {"base64"}  # An image, which masking or a cut would ruin.
_SHORTEST_LINE = 16  # A shorter line of a secret, such as a brace, is ordinary text too.
# `env` prints a thread's token, and whoever may only read its log must not get to act as the thread.
_TOKEN_HEAD = r"sbx_[a-z]{4,7}_(?:[a-z]{2}-[0-9a-f]{14}(?:\.[0-9a-z.-]{1,80})?_)?"
_TOKEN = re.compile(_TOKEN_HEAD + r"[0-9a-f]{40,48}")
_TOKEN_CUT_SHORT = re.compile(_TOKEN_HEAD + r"[0-9a-f]{8,39}\Z")
_TOKEN_START = re.compile(r"s(?:b(?:x(?:_[a-z0-9_.-]*)?)?)?\Z")
_LONGEST_TOKEN = 160
_SHORTEST_HALF = 8  # A shorter part of a secret is too likely to be ordinary text.

Span = tuple[int, int]


class Secrets:
    """The values to mask. sandboxd's own tokens are always among them."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = {value.strip() for value in values} - {""}
        self._forms = {form for value in self.values for form in _forms(value)}

    def mask(self, text: str) -> str:
        """Mask the secrets in a whole text. It may have been cut from a longer one, in the middle of a secret."""
        parts, at = [], 0
        for start, end in merged([*self.find(text), *self.find_cut_short(text), *self._find_beheaded(text)]):
            parts += [text[at:start], MASK]
            at = end
        return "".join(parts) + text[at:]

    def find(self, text: str) -> Iterator[Span]:
        """Every whole secret and token, also those that overlap."""
        yield from (token.span() for token in _TOKEN.finditer(text))
        for form in self._forms:
            yield from ((start, start + len(form)) for start in _places(text, form, 0))

    def find_cut_short(self, text: str) -> Iterator[Span]:
        """Half or more of a secret, at the text's end."""
        if token := _TOKEN_CUT_SHORT.search(text, max(0, len(text) - _LONGEST_TOKEN)):
            yield token.span()
        for form in self._forms:
            yield from ((start, len(text)) for start in _unfinished(text, form, _half(form)))

    def _find_beheaded(self, text: str) -> Iterator[Span]:
        for form in self._forms:
            head = text[: len(form)][::-1]
            yield from ((0, len(head) - start) for start in _unfinished(head, form[::-1], _half(form)))

    def unfinished(self, text: str) -> tuple[int, int]:
        """Where a secret or a token may have begun, and from where the text should wait for what follows.

        The two differ for a word that ends in "s", which gives nothing away and would otherwise be shown without it.
        """
        hold = min((start for form in self._forms for start in _unfinished(text, form, 1)), default=len(text))
        token = _TOKEN_START.search(text, max(0, len(text) - _LONGEST_TOKEN))
        if token is None or token.start() >= hold:
            return hold, hold
        ends_a_word = "_" not in token[0] and text[token.start() - 1 : token.start()].isalpha()
        return token.start(), hold if ends_a_word else token.start()

    def clean(self, event: RunnerEvent) -> RunnerEvent:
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

        return cast(RunnerEvent, {key: value if key in _NAMES else visit(value) for key, value in event.items()})


def _forms(value: str) -> set[str]:
    """A secret as tools print it: whole, inside JSON, or line by line, as `grep` and `cat -n` do."""
    lines = {line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_LINE}
    return {value, json.dumps(value)[1:-1], *lines}


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those that touch or overlap joined."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _half(secret: str) -> int:
    return max(len(secret) // 2, _SHORTEST_HALF)


def _places(text: str, part: str, start: int) -> Iterator[int]:
    while (start := text.find(part, start)) >= 0:
        yield start
        start += 1


def _unfinished(text: str, secret: str, least: int) -> Iterator[int]:
    """Each place from which the rest of `text` is a proper prefix of `secret`, of `least` characters or more."""
    for start in _places(text, secret[:least], max(0, len(text) - len(secret) + 1)):
        if secret.startswith(text[start:]):
            yield start
