"""Advances each tree when one of its deadlines or holds runs out."""

import time

from sandboxd.control.trees import Trees
from sandboxd.store import hub, threads


async def run_timers(trees: Trees) -> None:
    """Advance each tree whose timer is due, which makes its lapsed holds and deadlines take effect."""
    with trees.store.hub.watch(hub.TIMERS) as watch:
        while True:
            due, upcoming = await trees.store.read(threads.due_roots, time.time())
            for root_id in due:
                await trees.change(root_id, lambda tree: None)
            # The loop's clock stops while the machine is suspended, and the deadlines' clock does not.
            await watch.wait(upcoming and min(30, max(0.001, upcoming - time.time())))
