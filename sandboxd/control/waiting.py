"""Waiting for the store to reach a state, without polling."""

import asyncio
from collections.abc import Callable, Collection

from sandboxd.control.plane import Plane
from sandboxd.store.base import T, Tx


async def until(
    plane: Plane, topics: Collection[str], query: Callable[[Tx], T], reached: Callable[[T], object], timeout: float
) -> T:
    """The query's result once it is `reached`, or as it stands at the timeout or when the server drains."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    with plane.store.hub.watch(*topics) as watch:
        while True:
            result = await plane.store.read(query)
            if reached(result) or plane.draining or not await watch.wait(max(0, deadline - clock())):
                return result
