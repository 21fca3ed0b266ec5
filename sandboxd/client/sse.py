"""Server-sent events whose data is JSON."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Decoder:
    """Turns chunks, cut anywhere, into events. `last_id` is that of the last whole event."""

    def __init__(self) -> None:
        self.last_id: str | None = None
        self.reconnect = False
        """The server has said that it ends this stream early, as it does when it shuts down."""
        self._id: str | None = None
        self._data: list[bytes] = []
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Any]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"id:"):
                self._id = line[3:].strip().decode()
            elif line.startswith(b"retry:"):
                self.reconnect = True
            elif line in (b"", b"\r") and self._data:
                events.append(json.loads(b"\n".join(self._data)))
                self._data = []
                self.last_id = self._id
        return events
