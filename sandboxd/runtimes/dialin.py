"""Where sandboxes that dial out meet the control plane's `connect`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from starlette.websockets import WebSocket, WebSocketDisconnect

from sandboxd.link import dial, loader
from sandboxd.link.session import Link, LinkClosed

_NORMAL = 1000


@runtime_checkable
class Addressed(Protocol):
    """A runtime that knows from where its sandboxes dial."""

    async def addresses(self, id: str) -> list[str]: ...


class WebSocketWire:
    def __init__(self, socket: WebSocket) -> None:
        self.close_code: int | None = None
        self._socket = socket

    async def receive(self) -> bytes:
        message = await self._socket.receive()
        self.close_code = message.get("code")
        return message.get("bytes") or b""

    async def send(self, data: bytes) -> None:
        await self._socket.send_bytes(data)

    def close(self) -> None:
        """Do nothing: `DialIns` closes the socket once its link has ended."""


@dataclass
class _Line:
    link: Link
    claimed: bool = False
    close_code: int = _NORMAL
    hung_up: asyncio.Event = field(default_factory=asyncio.Event)


class DialIns:
    """This process's open lines, one for each sandbox."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._waiting: dict[str, set[asyncio.Event]] = {}

    async def accept(
        self, id: str, socket: WebSocket, arrived: Callable[[], Awaitable[None]] | None = None
    ) -> int | None:
        """Hold an authenticated sandbox's socket for as long as its link lives, and return the code that it left with.

        `arrived` is awaited once `connect` would return that link at once.
        """
        await socket.accept()
        wire = WebSocketWire(socket)
        line = _Line(Link(wire, server=True))
        closing = asyncio.create_task(self._close_after(id, line, socket))
        try:
            if socket.query_params.get("protocol") != str(loader.PROTOCOL):
                line.close_code = dial.RESTART  # which fetches the present runner
                return None
            if id in self._lines:
                self._lines[id].link.close("the sandbox dialled again")
            self._lines[id] = line
            for waiter in self._waiting.get(id, ()):
                waiter.set()
            if arrived:
                await arrived()
            await line.link.wait_closed()
        finally:
            line.link.close()
            await closing
        return wire.close_code

    async def _close_after(self, id: str, line: _Line, socket: WebSocket) -> None:
        try:
            await line.link.wait_closed()
            with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):  # the peer went first
                async with asyncio.timeout(5):
                    await socket.close(line.close_code)
        finally:
            if self._lines.get(id) is line:
                del self._lines[id]
            line.hung_up.set()

    async def connect(self, id: str, timeout: float = 30) -> Link:
        """The link of a dial that nobody has taken yet. One that was taken is closed, so the runner dials again."""
        waiter = asyncio.Event()
        self._waiting.setdefault(id, set()).add(waiter)
        try:
            if (line := self._lines.get(id)) and line.claimed:
                line.link.close("a new link replaced it")
            async with asyncio.timeout(timeout):
                while not (line := self._lines.get(id)) or line.claimed or line.link.closed:
                    await waiter.wait()
                    waiter.clear()
        except TimeoutError:
            raise LinkClosed(f"the sandbox did not dial in within {timeout:g} seconds") from None
        finally:
            self._waiting[id].remove(waiter)
            if not self._waiting[id]:
                del self._waiting[id]
        line.claimed = True
        return line.link

    def connected(self) -> set[str]:
        return {id for id, line in self._lines.items() if not line.link.closed}

    async def hang_up(self, id: str, order: int = _NORMAL) -> None:
        """Close a sandbox's line, perhaps with `dial.RESTART` or `dial.LEAVE`."""
        if line := self._lines.get(id):
            line.close_code = order
            line.link.close()
            await line.hung_up.wait()

    async def close(self) -> None:
        await asyncio.gather(*map(self.hang_up, list(self._lines)))
