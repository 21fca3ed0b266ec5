"""The runner's end of a link over a container's attached input and output.

An attach is not a connection. The runner sees no disconnect, what it writes meanwhile is lost, and either direction
can resume in mid-frame. So each attach opens with a marker and a nonce, which the runner repeats.
"""

import asyncio
import os
from collections.abc import AsyncIterator

from sandboxd.link import frames
from sandboxd.link.loader import Scanner, greeting
from sandboxd.link.session import Link
from sandboxd.link.wire import SocketWire


def take_over() -> tuple[int, int]:
    """Move the link off descriptors 0 and 1, where a child would inherit it and a stray print would break it."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink


class _Attachment(SocketWire):
    def close(self) -> None:
        self.writer.write(frames.GOODBYE)


class _Input(asyncio.Protocol):
    def __init__(self, key: str, unread: bytes, output: asyncio.StreamWriter) -> None:
        self.links: asyncio.Queue[Link | None] = asyncio.Queue()
        self._scanner, self._output = Scanner(key), output
        self._begin()  # the attach that brought the bundle
        self.data_received(unread)

    def _begin(self) -> None:
        self._reader = asyncio.StreamReader()
        self._link = Link(_Attachment(self._reader, self._output), server=False)
        self.links.put_nowait(self._link)

    def data_received(self, data: bytes) -> None:
        nonce, data = self._scanner.feed(data)
        if nonce:
            self._link.close("a new attach replaced it")
            self._output.write(greeting(nonce, False))
            self._begin()
        if not self._link.closed:
            self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._link.close()
        self.links.put_nowait(None)


async def links(key: str, unread: bytes, source: int, sink: int) -> AsyncIterator[Link]:
    """One link for each attach, until the input ends."""
    loop, unused = asyncio.get_running_loop(), asyncio.StreamReader()
    transport, flow = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(unused), os.fdopen(sink, "wb"))
    output = asyncio.StreamWriter(transport, flow, None, loop)
    _, attaches = await loop.connect_read_pipe(lambda: _Input(key, unread, output), os.fdopen(source, "rb"))
    while link := await attaches.links.get():
        yield link
    output.close()
