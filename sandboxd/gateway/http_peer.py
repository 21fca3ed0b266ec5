"""One end of a proxied HTTP/1.1 connection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import h11

from sandboxd.errors import Unavailable
from sandboxd.tasks import background, race

_CHUNK = 2**18
_LINGER_SECONDS = 60


class HttpPeer:
    def __init__(
        self, role: type[h11.CLIENT] | type[h11.SERVER], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.http = h11.Connection(role)
        self.reader = reader
        self.writer = writer

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        await self.write(self.http.send(event) or b"")

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()

    async def response(self) -> h11.Response:
        with suppress(OSError, h11.ProtocolError):
            while isinstance(event := await self.receive(), h11.InformationalResponse):
                pass
            if isinstance(event, h11.Response):
                return event
        raise Unavailable("unreachable", "the other side closed the connection without an HTTP answer")

    async def pass_body(self, other: "HttpPeer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def refuse(self, status: int, message: str, *headers: tuple[str, str]) -> None:
        """Sends an error response.

        The message is the status line's reason too: of a refused CONNECT, clients show nothing else.
        """
        reason = " ".join(message.split()).encode("ascii", "replace")
        fixed = [("content-type", "text/plain"), ("content-length", str(len(reason) + 1)), ("connection", "close")]
        await self.send(h11.Response(status_code=status, reason=reason, headers=[*fixed, *headers]))
        await self.send(h11.Data(reason + b"\n"))
        await self.send(h11.EndOfMessage())

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Raises TimeoutError once this peer hangs up, so that a silent origin is not waited on for ever."""

        async def watch() -> None:
            with suppress(OSError):
                if data := await self.reader.read(_CHUNK):
                    self.http.receive_data(data)  # Its next request.
                    return
            scope.reschedule(0)

        async with asyncio.timeout(None) as scope, background(watch()):
            yield

    def next_request(self) -> bool:
        reusable = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        if reusable:
            self.http.start_next_cycle()
        return reusable

    def close(self) -> None:
        transport = self.writer.transport
        if not transport.is_closing() and transport.get_write_buffer_size():
            # Closing waits to send the rest, which a peer that does not read would make last for ever.
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, transport.abort)
        self.writer.close()


async def splice(client: HttpPeer, origin: HttpPeer) -> None:
    """Passes bytes both ways after a CONNECT, until the origin closes or the client is gone."""

    async def copy(source: HttpPeer, sink: HttpPeer) -> None:
        with suppress(OSError):
            await sink.write(source.http.trailing_data[0])
            while data := await source.reader.read(_CHUNK):
                await sink.write(data)

    async def upload() -> None:
        await copy(client, origin)
        with suppress(OSError):
            if not origin.writer.is_closing():
                origin.writer.write_eof()
            await asyncio.shield(client.writer.wait_closed())

    await race(upload(), copy(origin, client))
