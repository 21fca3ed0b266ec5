"""Notes what a long model call has used so far, so that it is still charged if this process is killed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandboxd.errors import Problem

FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 8


async def keep_noting(note: Callable[[float], Awaitable[None]]) -> None:
    """Calls `note` at intervals until it is cancelled, each time with how long it will be until the next."""
    pause = FIRST_SECONDS
    while True:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_SECONDS)
        with suppress(Problem):
            await note(pause)
