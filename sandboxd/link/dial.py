"""The runner's end of a link that it dials itself, from a pod or from someone's machine."""

import asyncio
import random
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from sandboxd.link import websocket
from sandboxd.link.loader import PROTOCOL
from sandboxd.link.session import Link

# The WebSocket close codes with which the control plane ends a runner. After any other, it dials again.
# A machine's runner that is ended closes with LEAVE too.
RESTART = 4001
LEAVE = 4002
REFUSED = 401  # the answer to a dial with a credential that is no longer good

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_STEADY_SECONDS = 1.0
_DIAL_SECONDS = 15


class Dialler:
    def __init__(self, url: str, credential: str, ca: str | None, proxy: str | None, *, persist: bool) -> None:
        """With `persist` a refused credential is tried again, as a pod's work should outlive a server's mistake."""
        self.order: int | None = None
        self._open: tuple[websocket.WebSocket, Link] | None = None
        self._url, self._credential, self._ca, self._proxy, self._persist = url, credential, ca, proxy, persist

    async def sign_off(self) -> None:
        """Tell the control plane that this runner has ended, which silence alone would not."""
        if self._open and not self._open[1].closed:
            wire, link = self._open
            wire.say_goodbye(LEAVE)
            with suppress(TimeoutError):
                await asyncio.wait_for(link.wait_closed(), 2)

    async def links(self) -> AsyncIterator[Link]:
        """One link for each dial, until the control plane gives an `order`."""
        clock = asyncio.get_running_loop().time
        pause, complaint = _FIRST_PAUSE, ""
        while True:
            try:
                async with asyncio.timeout(_DIAL_SECONDS):
                    url = f"{self._url}?protocol={PROTOCOL}"
                    wire = await websocket.connect(url, self._credential, self._ca, self._proxy)
            except (OSError, EOFError) as error:
                if isinstance(error, websocket.HandshakeRefused) and error.status == str(REFUSED) and not self._persist:
                    self.order = REFUSED
                    return
                if complaint != (complaint := str(error) or "no answer"):
                    print(f"sandboxd: cannot reach {self._url}: {complaint}; trying again", file=sys.stderr)
            else:
                if complaint:
                    print("sandboxd: connected again", file=sys.stderr)
                link, since, complaint = Link(wire, server=False), clock(), ""
                self._open = wire, link
                yield link
                await link.wait_closed()
                if wire.close_code in (RESTART, LEAVE):
                    self.order = wire.close_code
                    return
                # A server that has just answered may be waiting for the next dial, so an outage's pause is dropped.
                pause = _FIRST_PAUSE if clock() - since > _STEADY_SECONDS else min(pause, _STEADY_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))  # a restarted server is not dialled by all at once
            pause = min(2 * pause, _LONGEST_PAUSE)
