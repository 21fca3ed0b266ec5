"""Notes what a long model call has used so far, so that it is still charged if this process is killed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandboxd.errors import Problem

FIRST_SECONDS = 0.5
EVERY_SECONDS = 10


class Progress:
    def __init__(self) -> None:
        self._ended = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self, note: Callable[[], Awaitable[None]]) -> None:
        self._task = asyncio.create_task(self._keep_noting(note))

    async def _keep_noting(self, note: Callable[[], Awaitable[None]]) -> None:
        pause = FIRST_SECONDS
        while not self._ended.is_set():
            try:
                await asyncio.wait_for(self._ended.wait(), pause)
            except TimeoutError:
                with suppress(Problem):
                    await note()
            pause = EVERY_SECONDS

    async def end(self) -> None:
        """Returns once no note is on its way, since one that arrived after the call's record would count it twice."""
        self._ended.set()
        if self._task:
            await self._task
