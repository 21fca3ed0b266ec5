"""Compares the store with the runtime, and removes the containers that failures left behind."""

import asyncio
import logging
import time

from sandboxd.errors import Problem
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.runtimes import Observed, Runtime
from sandboxd.store import sandboxes
from sandboxd.store.base import Store, Tx

logger = logging.getLogger(__name__)

RECONCILE_SECONDS = 60


async def reconcile(store: Store, runtime: Runtime) -> None:
    """Remove leftover containers, once a minute.

    An absence from the runtime's list proves nothing, so only what it lists is touched.
    """
    while True:
        try:
            for sandbox_id, observed in (await runtime.list()).items():
                await _reconcile(store, runtime, sandbox_id, observed)
        except Problem as problem:
            logger.info("cannot compare the store with the runtime: %s", problem.message)
        await asyncio.sleep(RECONCILE_SECONDS)


async def _reconcile(store: Store, runtime: Runtime, sandbox_id: str, observed: Observed) -> None:
    def hand_to_keeper(tx: Tx) -> None:
        with sandboxes.changing(tx, sandbox_id) as current:
            sandbox_states.clear_leftover(current)

    sandbox = await store.read(sandboxes.find, sandbox_id)
    if sandbox is None:
        # The store may have been restored from a backup that is older than this volume's work.
        if observed.state != "missing":
            logger.warning("sandbox %s is not in the store: its container is removed, and its volume kept", sandbox_id)
            await runtime.sleep(sandbox_id)
    elif time.time() - sandbox.changed_at > 5 and (
        sandbox.state == "removed" or (sandbox.state in ("asleep", "failed") and observed.state != "missing")
    ):
        await store.write(hand_to_keeper)
