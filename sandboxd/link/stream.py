"""One duplex byte stream of a link, with credits: a writer sends only what its reader has room for."""

import asyncio
from collections.abc import AsyncIterator, Callable

from sandboxd.errors import Problem, Unavailable
from sandboxd.link import frames

WINDOW = 128 * 1024
_MAX_WINDOW = 2 * 2**20


class StreamClosed(Unavailable):
    """The stream was aborted, or its other end takes no more."""

    def __init__(self, message: str = "the stream was closed") -> None:
        super().__init__("stream_closed", message)


class WindowBudget:
    """The bytes by which the windows of one link's streams may grow, together."""

    def __init__(self) -> None:
        self.free = 16 * 2**20


class Stream:
    def __init__(
        self, id: int, put: Callable[[int | None, list[bytes]], None], forget: Callable[[int], None], room: WindowBudget
    ) -> None:
        self._id, self._put, self._forget, self._room = id, put, forget, room
        self._buffer = bytearray()
        self._window = self._credit = WINDOW
        self._owed = 0  # read, and not yet credited back
        self._sent_end = self._got_end = self._over = False
        self._error: Problem | None = None
        self._readable, self._writable, self._closed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()

    async def read(self) -> bytes:
        """All that has arrived; b"" at the peer's end. The peer's Problem is raised after the bytes before it."""
        while not self._buffer:
            if self._got_end:
                return b""
            if self._error:
                raise self._error
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._buffer)
        self._buffer.clear()
        self._owed += len(data)
        if self._owed >= self._window // 2 and not self._over:
            # A reader that keeps up earns a wider window, so bulk data is not bound by the round trip.
            growth = min(self._window, _MAX_WINDOW - self._window, self._room.free)
            self._room.free -= growth
            self._window += growth
            self._put(None, [frames.encode(frames.CREDIT, self._id, (self._owed + growth).to_bytes(4))])
            self._owed = 0
        return data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def write(self, data: bytes) -> None:
        """Send the bytes, waiting for credit. Concurrent writes do not interleave."""
        async with self._writing:
            at = 0
            while at < len(data):
                if self._over or self._sent_end:
                    raise self._error or StreamClosed()
                if not self._credit:
                    self._writable.clear()
                    await self._writable.wait()
                    continue
                piece = data[at : at + min(self._credit, frames.MAX_PAYLOAD)]
                at += len(piece)
                self._credit -= len(piece)
                self._put(self._id, [frames.encode(frames.DATA, self._id, piece)])

    def end(self) -> None:
        """Write no more; reading goes on."""
        if not (self._over or self._sent_end):
            self._sent_end = True
            self._put(self._id, [frames.encode(frames.END, self._id)])
            self._writable.set()
            if self._got_end:
                self.finish(None)

    def abort(self) -> None:
        """Give the stream up, which cancels the peer's handler. Harmless on a finished stream."""
        self.shut(b"", StreamClosed())

    async def wait_closed(self) -> None:
        """Until both ends have ended the stream, either has given it up, or the link is gone."""
        await self._closed.wait()

    # The rest is for the link.

    def shut(self, cause: bytes, error: Problem) -> None:
        if not self._over:
            self._put(self._id, [frames.encode(frames.CLOSE, self._id, cause)])
            self.finish(error)

    def finish(self, error: Problem | None) -> None:
        if not self._over:
            self._over, self._error = True, error
            self._room.free += self._window - WINDOW
            self._forget(self._id)
            self._closed.set()
            self._readable.set()
            self._writable.set()

    def take(self, kind: int, payload: bytes) -> None:
        if kind == frames.DATA:
            if self._got_end or len(self._buffer) + self._owed + len(payload) > self._window:
                raise frames.Violation("data without credit")
            self._buffer += payload
            self._readable.set()
        elif kind == frames.CREDIT:
            self._credit += int.from_bytes(payload)
            if self._credit > _MAX_WINDOW:
                raise frames.Violation("more credit than a window holds")
            self._writable.set()
        else:
            self._got_end = True
            self._readable.set()
            if self._sent_end:
                self.finish(None)
