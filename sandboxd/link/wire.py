"""What a link runs over."""

import asyncio
from typing import Protocol


class Wire(Protocol):
    """An ordered byte connection. A broken one raises OSError or EOFError."""

    async def receive(self) -> bytes:
        """The next bytes, or none at the end."""

    async def send(self, data: bytes) -> None:
        """Send the bytes, waiting while the connection is backed up."""

    def close(self) -> None: ...


class SocketWire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    async def receive(self) -> bytes:
        return await self.reader.read(1 << 20)

    async def send(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self.writer.write(data)
        await self.writer.drain()

    def close(self) -> None:
        # A graceful close would wait for ever on a peer that has stopped reading.
        self.writer.transport.abort()
