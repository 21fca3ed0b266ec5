"""Joins a link's stream to a socket, or to a server that expects one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sandboxd.errors import Problem
from sandboxd.link.stream import Stream
from sandboxd.tasks import failure_of, race

_CHUNK = 256 * 1024


async def pump(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy both ways, half closes included, until both have ended or either side is gone. Closes both."""

    async def outward() -> None:
        # A peer that stops reading may still have an answer on its way.
        with suppress(Problem):
            while data := await reader.read(_CHUNK):
                await stream.write(data)
            stream.end()

    async def inward() -> None:
        async for data in stream:
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof() and not writer.is_closing():
            writer.write_eof()
        await stream.wait_closed()

    try:
        with suppress(Problem, OSError):
            await race(inward(), failure_of(outward()))
    finally:
        stream.abort()
        writer.close()


async def attach(stream: Stream, protocol_factory: Callable[[], asyncio.Protocol]) -> None:
    """Serve the stream with a Protocol, as if it were an accepted connection, until either side ends."""
    transport = _Transport(stream, protocol_factory())
    transport.protocol.connection_made(transport)
    try:
        with suppress(Problem, OSError):
            await race(transport.flush(), failure_of(transport.deliver()))
    finally:
        transport.abort()
        transport.protocol.connection_lost(None)


class _Transport(asyncio.Transport):
    def __init__(self, stream: Stream, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self.protocol = protocol
        self._stream = stream
        self._buffer = bytearray()
        self._closing = self._eof = self._paused = False
        self._changed, self._reading = asyncio.Event(), asyncio.Event()
        self._reading.set()

    async def deliver(self) -> None:
        while data := await self._stream.read():
            await self._reading.wait()
            if self._closing:
                return
            self.protocol.data_received(data)
        await self._reading.wait()
        if not self._closing and not self.protocol.eof_received():
            self.close()

    async def flush(self) -> None:
        while True:
            if self._buffer:
                data = bytes(self._buffer)
                self._buffer.clear()
                await self._stream.write(data)
            elif self._paused:
                self._paused = False
                self.protocol.resume_writing()
            else:
                if self._eof:
                    self._stream.end()
                if self._closing:
                    return
                self._changed.clear()
                await self._changed.wait()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._closing or self._eof:
            return
        self._buffer += data
        self._changed.set()
        if len(self._buffer) > _CHUNK and not self._paused:
            self._paused = True
            self.protocol.pause_writing()

    def write_eof(self) -> None:
        self._eof = True
        self._changed.set()

    def close(self) -> None:
        self._closing = True
        self.write_eof()

    def abort(self) -> None:
        self._buffer.clear()
        self._stream.abort()
        self.close()

    def can_write_eof(self) -> bool:
        return True

    def is_closing(self) -> bool:
        return self._closing

    def is_reading(self) -> bool:
        return self._reading.is_set()

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def get_write_buffer_size(self) -> int:
        return len(self._buffer)

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return 0, _CHUNK

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """Do nothing: the stream's credits set the pace."""

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self.protocol

    def set_protocol(self, protocol: Any) -> None:
        self.protocol = protocol
