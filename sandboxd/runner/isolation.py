"""Lets the server find out whether this sandbox can open a connection that it should not."""

from __future__ import annotations

import asyncio
import socket
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import ReachesParams


_CONNECT_SECONDS = 0.25
_WORD_SECONDS = 5
_ATTEMPTS = 3  # so that one lost packet does not pass for a firewall


async def reaches(params: ReachesParams) -> bool:
    """Whether the server's listener at `host` and `port` answers with `word`. A mesh's proxy accepts any connection."""
    host, word = params["host"], params["word"].encode()
    with ExitStack() as stack:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        attempts = [stack.enter_context(socket.socket(family)) for _ in range(_ATTEMPTS)]
        for attempt in attempts:
            attempt.setblocking(False)
            attempt.connect_ex((host, params["port"]))
        # The two kernels make a connection by themselves, so a busy runner or server cannot make it look blocked.
        await asyncio.sleep(_CONNECT_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(_WORD_SECONDS):
                for attempt in attempts:
                    with suppress(OSError):
                        attempt.getpeername()  # raises unless it is connected
                        if await asyncio.get_running_loop().sock_recv(attempt, len(word)) == word:
                            return True
    return False
