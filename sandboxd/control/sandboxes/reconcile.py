"""What time alone sets off: timers, and comparing the store with the runtime."""

import asyncio
import logging
import time

from sandboxd.control.plane import Plane
from sandboxd.control.sandboxes import lifecycle
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.runtimes import Observed
from sandboxd.store import hub, idempotency, retention, sandboxes, threads
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs

logger = logging.getLogger(__name__)

RECONCILE_SECONDS = 60


async def run_timers(plane: Plane) -> None:
    """Lapsed holds and deadlines take effect when their tree next advances."""
    with plane.store.hub.watch(hub.TIMERS) as watch:
        while True:
            due, upcoming = await plane.store.read(threads.due_roots, time.time())
            for root_id in due:
                await plane.change(root_id, lambda tree: None)
            # The loop's clock stops while the machine is suspended, and the deadlines' clock does not.
            await watch.wait(upcoming and min(30, max(0.001, upcoming - time.time())))


async def retain(plane: Plane) -> None:
    """Remove old archived trees, if the operator has asked for that."""
    while days := plane.config.limits.retention_days:
        kept = days * 86400
        if not await plane.store.write(retention.remove_some, time.time() - kept):
            await asyncio.sleep(min(3600, kept))


async def reconcile(plane: Plane) -> None:
    """Clean up after failures. An absence from the runtime's list proves nothing, so only what it lists is touched."""
    release_after = plane.config.sandbox.release_after_seconds
    while True:
        try:
            for sandbox_id, observed in (await plane.runtime.list()).items():
                await _reconcile(plane, sandbox_id, observed)
        except Problem as problem:
            logger.info("cannot compare the store with the runtime: %s", problem.message)
        await plane.store.write(_tidy, release_after)
        await asyncio.sleep(min(RECONCILE_SECONDS, release_after or RECONCILE_SECONDS))


async def _reconcile(plane: Plane, sandbox_id: str, observed: Observed) -> None:
    def hand_to_keeper(tx: Tx) -> None:
        with sandboxes.changing(tx, sandbox_id) as current:
            sandbox_states.clear_leftover(current)

    sandbox = await plane.store.read(sandboxes.find, sandbox_id)
    if sandbox is None:
        # The store may have been restored from a backup that is older than this volume's work.
        if observed.state != "missing":
            logger.warning("sandbox %s is not in the store: its container is removed, and its volume kept", sandbox_id)
            await plane.runtime.sleep(sandbox_id)
    elif time.time() - sandbox.changed_at > 5 and (
        sandbox.state == "removed" or (sandbox.state in ("asleep", "failed") and observed.state != "missing")
    ):
        await plane.store.write(hand_to_keeper)


def _tidy(tx: Tx, release_after: float | None) -> None:
    now = time.time()
    if release_after:
        for sandbox_id in sandboxes.asleep_since(tx, now - release_after, limit=8):
            with sandboxes.changing(tx, sandbox_id) as sandbox:
                if sandbox.state == "asleep":
                    sandbox_states.request_removal(sandbox, "release")
    for sandbox_id in sandboxes.left_behind(tx):
        lifecycle.remove_if_unused(tx, sandbox_id)
    idempotency.forget_old(tx, now)
    spend.forget_old(tx, now)
    retention.forget_spares(tx, now - 86400)
    blobs.remove_expired(tx, now)
