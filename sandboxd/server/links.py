"""Lets a sandbox's link finish its work at shutdown, when uvicorn would close every WebSocket at once."""

import asyncio
import re
from contextlib import suppress

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from sandboxd.control.plane import Plane

_LINK = re.compile(r"/v1/(?:replica-)?links/([^/]+)")
_LULL_SECONDS = 0.2


def draining_protocol(plane: Plane, seconds: float) -> type[WebSocketsSansIOProtocol]:
    """Closes a link at its first lull, or after `seconds`. Its sandbox then dials another replica."""

    class Protocol(WebSocketsSansIOProtocol):
        _leaving: asyncio.Task[None] | None = None

        def connection_lost(self, exc: Exception | None) -> None:
            if self._leaving:
                self._leaving.cancel()
            super().connection_lost(exc)

        def shutdown(self) -> None:
            link = self.handshake_complete and _LINK.fullmatch(self.scope["path"])
            if link:
                self._leaving = asyncio.create_task(self._leave(link[1]))
            else:
                super().shutdown()

        async def _leave(self, sandbox_id: str) -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await _lull(plane, sandbox_id)
            if not self.transport.is_closing():
                super().shutdown()

    return Protocol


async def _lull(plane: Plane, sandbox_id: str) -> None:
    """Wait until the link is unused at two looks in a row, as a reply's end may still be on it after the first."""
    quiet = 0
    while keeper := plane.keepers.get(sandbox_id):
        quiet = 0 if keeper.in_use else quiet + 1
        if quiet == 2:
            return
        await asyncio.sleep(_LULL_SECONDS)
