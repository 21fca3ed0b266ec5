"""The runner's end of a link over a container's attached input and output.

An attach is not a connection. The runner sees no disconnect, what it writes meanwhile is lost, and either direction
can resume in mid-frame. So each attach opens with a marker and a nonce, which the runner repeats.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import closing, suppress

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


class _Links:
    """The runner's links, of which only the newest is open."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[Link | None] = asyncio.Queue()
        self._newest: Link | None = None

    def close_newest(self) -> None:
        if self._newest:
            self._newest.close("a new attach replaced it")

    def add(self, link: Link) -> None:
        self._newest = link
        self.queue.put_nowait(link)


class _Input(asyncio.Protocol):
    """Makes a link of each attach in one stream of bytes. The end of the `only` stream is the end of all links."""

    def __init__(self, links: _Links, key: str, output: asyncio.StreamWriter, *, only: bool) -> None:
        self._links, self._scanner, self._output, self._only = links, Scanner(key), output, only
        self._link: Link | None = None

    def begin(self) -> None:
        self._reader = asyncio.StreamReader()
        self._link = Link(_Attachment(self._reader, self._output), server=False)
        self._links.add(self._link)

    def data_received(self, data: bytes) -> None:
        nonce, data = self._scanner.feed(data)
        if nonce:
            self._links.close_newest()
            self._output.write(greeting(nonce, False))
            self.begin()
        if self._link and not self._link.closed:
            self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._link:
            self._link.close()
        if self._only:
            self._links.queue.put_nowait(None)


async def _listen(found: _Links, key: str) -> None:
    """Take attaches from relays, for as long as the runner lives."""
    from sandboxd.link import exec_relay

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        attaches = _Input(found, key, writer, only=False)
        with closing(writer), suppress(OSError):
            try:
                if exec_relay.peer(writer.get_extra_info("socket"))[1] == exec_relay.USER:
                    while data := await reader.read(1 << 18):
                        attaches.data_received(data)
            finally:
                attaches.connection_lost(None)

    await asyncio.start_unix_server(serve, exec_relay.ADDRESS)


async def links(key: str, unread: bytes, source: int, sink: int, *, relayed: bool = False) -> AsyncIterator[Link]:
    """One link for each attach, until the input ends. If `relayed`, later ones come through `exec_relay`."""
    loop, unused, found = asyncio.get_running_loop(), asyncio.StreamReader(), _Links()
    transport, flow = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(unused), os.fdopen(sink, "wb"))
    output = asyncio.StreamWriter(transport, flow, None, loop)
    attaches = _Input(found, key, output, only=not relayed)
    attaches.begin()  # the attach that brought the bundle
    attaches.data_received(unread)
    await loop.connect_read_pipe(lambda: attaches, os.fdopen(source, "rb"))
    if relayed:
        await _listen(found, key)
    while link := await found.queue.get():
        yield link
    output.close()
