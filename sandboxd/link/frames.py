"""The link's frames, and the order in which they leave.

A frame is its kind (1 byte), a call or stream id (4), the payload's length (4), the payload and a newline. The
handshake never contains a newline, so a frame that a reattach cut short cannot pass for a whole one.
"""

import struct
from collections import deque
from collections.abc import Iterator

MAX_PAYLOAD = 64 * 1024

PING = 0
PART = 1  # the start or middle of a CALL, REPLY or OPEN that does not fit one frame
CALL = 2
REPLY = 3
OPEN = 4
DATA = 5
CREDIT = 6
END = 7  # no more DATA from this end
CLOSE = 8  # the stream is over in both directions; the payload is the cause, if any

_HEADER = struct.Struct(">BII")
_BATCH = 2 * MAX_PAYLOAD


class Violation(Exception):
    """The peer broke the protocol, which ends the link."""


def encode(kind: int, id: int, payload: bytes = b"") -> bytes:
    return b"".join((_HEADER.pack(kind, id, len(payload)), payload, b"\n"))


GOODBYE = encode(CLOSE, 0)
"""Ends a link whose wire cannot be closed."""


def split(kind: int, id: int, message: bytes) -> list[bytes]:
    """The frames of a message of any size."""
    starts = range(0, len(message), MAX_PAYLOAD)
    return [encode(kind if at == starts[-1] else PART, id, message[at : at + MAX_PAYLOAD]) for at in starts]


class Decoder:
    """Cuts bytes into frames. It never holds more than one frame between calls."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        data, at = self._rest + data, 0
        while len(data) - at >= _HEADER.size:
            kind, id, size = _HEADER.unpack_from(data, at)
            if kind > CLOSE or size > MAX_PAYLOAD:
                raise Violation(f"a frame of kind {kind} and {size} bytes")
            end = at + _HEADER.size + size
            if end >= len(data):
                break
            if data[end] != 0x0A:
                raise Violation("a frame that was cut short")
            yield kind, id, data[at + _HEADER.size : end]
            at = end + 1
        self._rest = data[at:]


class Outbox:
    """Frames that wait for the wire. Urgent ones go first; lanes keep their own order and take turns."""

    def __init__(self) -> None:
        self._urgent: deque[bytes] = deque()
        self._lanes: dict[int, deque[bytes]] = {}

    def put(self, lane: int | None, frames: list[bytes]) -> None:
        (self._urgent if lane is None else self._lanes.setdefault(lane, deque())).extend(frames)

    def take(self) -> bytes:
        """The next write. It is kept short, since whatever is queued next must wait for it."""
        batch, size = [], 0
        while self._urgent and size < _BATCH:
            batch.append(self._urgent.popleft())
            size += len(batch[-1])
        while self._lanes and size < _BATCH:
            lane = next(iter(self._lanes))
            frames = self._lanes.pop(lane)
            batch.append(frames.popleft())
            size += len(batch[-1])
            if frames:
                self._lanes[lane] = frames
        return b"".join(batch)

    def __len__(self) -> int:
        return len(self._urgent) + len(self._lanes)
