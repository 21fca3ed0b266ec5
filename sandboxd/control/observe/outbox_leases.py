"""Keeps other replicas off the outbox rows that this one is sending, however long their receiver takes."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

from sandboxd.errors import Problem
from sandboxd.store import outbox
from sandboxd.store.base import Store
from sandboxd.tasks import background

LEASE_SECONDS = 30


@asynccontextmanager
async def renewed(store: Store, ids: Collection[int], seconds: float = LEASE_SECONDS) -> AsyncIterator[None]:
    """Renew the rows' lease, for `seconds` at a time, until the block ends."""

    async def renew() -> None:
        while seconds:
            await asyncio.sleep(seconds / 3)
            with suppress(Problem):  # At worst a row is sent twice.
                await store.write(outbox.postpone, ids, seconds)

    async with background(renew()):
        yield
