"""Waiting for the store to reach a state, without polling."""

import asyncio
from collections.abc import Callable, Collection

from sandboxd.store.base import Store, T, Tx


async def until(
    store: Store, topics: Collection[str], query: Callable[[Tx], T], reached: Callable[[T], object], timeout: float
) -> T:
    """Run `query` after each change until its result is `reached`, and return that.

    At the timeout, or when the server drains, it returns the result as it stands.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    with store.hub.watch(*topics) as watch:
        while True:
            result = await store.read(query)
            if reached(result) or store.hub.draining or not await watch.wait(max(0, deadline - clock())):
                return result
