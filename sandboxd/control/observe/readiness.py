"""Whether this replica can serve requests."""

import asyncio

from sandboxd.control.spend import storage
from sandboxd.control.spend.space import StorageSpace
from sandboxd.errors import NoRoom, Unavailable
from sandboxd.store import settings


async def require_ready(space: StorageSpace, *, disk: bool) -> None:
    """Raise `Unavailable` while draining, if the database does not answer, or with `disk` if the disk is full."""
    if space.store.hub.draining:
        raise Unavailable("draining", "the server is shutting down")
    try:
        async with asyncio.timeout(3):
            await space.store.read(settings.get, settings.SYSTEM, "installation")
            if disk:
                await storage.require_room(space)
    except NoRoom as problem:
        raise Unavailable(problem.code, problem.message) from None
    except TimeoutError:
        raise Unavailable("store", "the database does not answer") from None
