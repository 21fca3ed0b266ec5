"""Volumes of unknown size, such as those that slept through an upgrade. Only a running sandbox can measure its own."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from sandboxd.control.plane import Plane
from sandboxd.control.sandboxes import sandbox_actions
from sandboxd.control.spend.storage import quota_of
from sandboxd.control.waiting import until
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes.sandbox import AWAKE
from sandboxd.rules.users import scopes
from sandboxd.store import hub, sandboxes
from sandboxd.store.accounts import quotas, storage
from sandboxd.store.base import Tx

_LOOK_SECONDS = 60
_PATIENCE_SECONDS = 180


async def measure_near_quota(plane: Plane) -> None:
    """Wakes them one at a time, for as long as they could put their user past the storage quota."""
    tried: set[str] = set()
    while True:
        while sandbox_id := await plane.store.read(_next, plane, tried):
            tried.add(sandbox_id)
            with suppress(Problem, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await _wake_briefly(plane, sandbox_id)
        await asyncio.sleep(_LOOK_SECONDS)


def _next(tx: Tx, plane: Plane, tried: Collection[str]) -> str | None:
    for user, ids in storage.unmeasured_volumes(tx).items():
        (account,) = quotas.of(tx, scopes(user, None))
        quota = quota_of(plane, account)
        at_most = storage.used(tx, user)[user] + len(ids) * (plane.config.sandbox.disk or quota)
        if at_most >= quota and (untried := [id for id in ids if id not in tried]):
            return untried[0]
    return None


async def _wake_briefly(plane: Plane, sandbox_id: str) -> None:
    """A sandbox is measured as it falls asleep."""
    async with sandbox_actions.use(plane, await plane.store.read(sandboxes.get, sandbox_id)):
        keeper = plane.keepers.get(sandbox_id)
    if keeper:
        keeper.ask_to_sleep()
    topics = [hub.sandbox(sandbox_id)]
    await until(
        plane, topics, lambda tx: sandboxes.get(tx, sandbox_id), lambda s: s.state not in AWAKE, _PATIENCE_SECONDS
    )
