"""Bounds how many diffs, uploads and fetches one caller has at once, since each takes processes and disk."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

AT_ONCE = 4


class Slots:
    def __init__(self) -> None:
        self._of: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, caller: str) -> AsyncIterator[None]:
        """Holds one of the caller's slots. It waits in the caller's own line, so nobody else is held up."""
        async with self._of.setdefault(caller, asyncio.Semaphore(AT_ONCE)):
            yield
