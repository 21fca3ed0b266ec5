"""Keeps the end of what a build's set-up printed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxd.store.base import Store
from sandboxd.store.work import environments
from sandboxd.tasks import background

LONGEST = 256 * 2**10
_STORE_SECONDS = 2


class BuildLog:
    def __init__(self) -> None:
        self.text = ""

    def add(self, text: str) -> None:
        self.text = (self.text + text)[-LONGEST:]


@asynccontextmanager
async def stored(store: Store, environment_id: str) -> AsyncIterator[BuildLog]:
    """A log that is stored every few seconds, and once more when the block ends or fails."""
    log, written = BuildLog(), ""

    async def write() -> None:
        nonlocal written
        if (text := log.text) != written:
            await store.write(lambda tx: environments.update(tx, environment_id, log=text))
            written = text

    async def keep_writing() -> None:
        while True:
            await asyncio.sleep(_STORE_SECONDS)
            await write()

    try:
        async with background(keep_writing()):
            yield log
    except Exception:
        await write()
        raise
    await write()
