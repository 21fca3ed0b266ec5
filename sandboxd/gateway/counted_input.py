"""Bounds a request's tokens by what the upstream counted for an earlier one that began the same way.

All that is certain of new text is that no token is shorter than a byte, which is about four times too many. But a
conversation sends its past again with each call, and that part has been counted.
"""

from array import array
from collections import OrderedDict, deque
from collections.abc import Hashable

_BLOCK = 16 * 1024
_CONVERSATIONS = 2048
_REQUESTS = 4
"""Kept for each, since a harness's subagents and side calls come between its own."""


class Conversation:
    """The latest requests of one thread to one model, as hashes of their blocks, each with its count of tokens."""

    def __init__(self) -> None:
        self._counted: deque[tuple[array[int], int]] = deque(maxlen=_REQUESTS)

    def add(self, body: bytearray, tokens: int) -> None:
        self._counted.append((_hashes(body), tokens))

    def most_tokens(self, body: bytearray) -> int:
        """An upper bound on the body's tokens: an earlier request's count, plus one for each byte since they differ."""
        own, most = _hashes(body), len(body)
        for theirs, tokens in self._counted:
            same = next((at for at, (a, b) in enumerate(zip(own, theirs, strict=False)) if a != b), len(theirs))
            most = min(most, tokens + len(body) - min(same, len(own)) * _BLOCK)
        return most


class Conversations:
    """The conversations that called last.

    One that is forgotten, as at a restart, only reserves more for its next call.
    """

    def __init__(self) -> None:
        self._latest: OrderedDict[Hashable, Conversation] = OrderedDict()

    def of(self, key: Hashable) -> Conversation:
        found = self._latest[key] = self._latest.pop(key) if key in self._latest else Conversation()
        if len(self._latest) > _CONVERSATIONS:
            self._latest.popitem(last=False)
        return found


def _hashes(body: bytearray) -> "array[int]":
    whole = bytes(body)
    return array("q", (hash(whole[end - _BLOCK : end]) for end in range(_BLOCK, len(whole) + 1, _BLOCK)))
