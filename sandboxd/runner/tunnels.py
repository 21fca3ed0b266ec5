"""Loopback ports whose connections come out at the control plane."""

from __future__ import annotations

import asyncio
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from sandboxd.errors import Conflict, Problem
from sandboxd.link.pumps import pump
from sandboxd.link.remote import CONNECTED
from sandboxd.link.session import Link, Stream

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import ConnectParams, TunnelTarget


class Tunnels:
    def __init__(self) -> None:
        self._servers: dict[str, asyncio.Server] = {}
        self.link: Link | None = None
        self._up = asyncio.Event()

    async def listen(self, *targets: TunnelTarget) -> None:
        for to in targets:
            self._servers[to] = await asyncio.start_server(partial(self._carry, to), "127.0.0.1", 0, backlog=1024)

    async def listen_for_java(self) -> None:
        """Open a second port to the proxy, on which a client need not log in by itself."""
        self._servers["java"] = await asyncio.start_server(self._carry_for_java, "127.0.0.1", 0, backlog=1024)

    def port(self, to: str) -> int:
        return int(self._servers[to].sockets[0].getsockname()[1])

    def url(self, to: str, credentials: str = "") -> str:
        return f"http://{credentials}127.0.0.1:{self.port(to)}"

    def use(self, link: Link | None) -> None:
        """Send new connections over this link. With no link, they wait for the next one."""
        self.link = link
        if link:
            self._up.set()
        else:
            self._up.clear()

    async def _carry_for_java(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from sandboxd.runner.java.proxy_login import with_login

        with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
            if (line := await reader.readline()) and (client := writer.get_extra_info("peername")):
                await self._carry("proxy", reader, writer, with_login(line, client[1], self.port("java")))

    async def _carry(
        self, to: TunnelTarget, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, first: bytes = b""
    ) -> None:
        try:
            with suppress(Problem, OSError, asyncio.CancelledError):
                while not (link := self.link):
                    await self._up.wait()
                stream = await link.open("tunnel", {"to": to})
                if first:
                    await stream.write(first)
                await pump(stream, reader, writer)
        finally:
            writer.close()

    async def connect(self, params: ConnectParams, stream: Stream) -> None:
        """Join a stream from the control plane to a port that listens in this sandbox."""
        for address in ("127.0.0.1", "::1"):
            try:
                connection = await asyncio.open_connection(address, params["port"])
            except OSError:
                continue
            await stream.write(CONNECTED)
            await pump(stream, *connection)
            return
        raise Conflict("port_closed", f"Nothing listens on port {params['port']} in the sandbox.")

    def close(self) -> None:
        for server in self._servers.values():
            server.close()
