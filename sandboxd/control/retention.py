"""Removes what has outlived its use: old trees, long-sleeping sandboxes and expired rows."""

import asyncio
import time

from sandboxd.config.limits import LimitsConfig
from sandboxd.config.sandbox import SandboxConfig
from sandboxd.control.sandboxes import lifecycle
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.store import idempotency, retention, sandboxes
from sandboxd.store.accounts import spend
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import blobs

TIDY_SECONDS = 60


async def remove_old_trees(store: Store, limits: LimitsConfig) -> None:
    """Remove old archived trees, if the operator has asked for that."""
    while days := limits.retention_days:
        kept = days * 86400
        if not await store.write(retention.remove_some, time.time() - kept):
            await asyncio.sleep(min(3600, kept))


async def remove_leftovers(store: Store, config: SandboxConfig) -> None:
    """Release sandboxes that have slept long or that nothing uses, and delete expired rows."""
    release_after = config.release_after_seconds
    while True:
        await store.write(_tidy, release_after)
        await asyncio.sleep(min(TIDY_SECONDS, release_after or TIDY_SECONDS))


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
