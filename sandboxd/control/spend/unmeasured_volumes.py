"""Measures volumes of unknown size, such as those that slept through an upgrade, by waking their sandboxes."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from sandboxd.config import Config
from sandboxd.control.links.lender import LinkLender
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


async def measure_near_quota(config: Config, lender: LinkLender) -> None:
    """Wake unmeasured sandboxes one at a time, while they could put their user past the storage quota."""
    tried: set[str] = set()
    while True:
        while sandbox_id := await lender.store.read(_next, config, tried):
            tried.add(sandbox_id)
            with suppress(Problem, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await _wake_briefly(lender, sandbox_id)
        await asyncio.sleep(_LOOK_SECONDS)


def _next(tx: Tx, config: Config, tried: Collection[str]) -> str | None:
    for user, ids in storage.unmeasured_volumes(tx).items():
        (account,) = quotas.of(tx, scopes(user, None))
        quota = quota_of(config.limits, account)
        at_most = storage.used(tx, user)[user] + len(ids) * (config.sandbox.disk or quota)
        if at_most >= quota and (untried := [id for id in ids if id not in tried]):
            return untried[0]
    return None


async def _wake_briefly(lender: LinkLender, sandbox_id: str) -> None:
    """Wake a sandbox and put it back to sleep, since it is measured as it falls asleep."""
    async with lender.use(await lender.store.read(sandboxes.get, sandbox_id)):
        keeper = lender.keepers.get(sandbox_id)
    if keeper:
        keeper.ask_to_sleep()
    topics = [hub.sandbox(sandbox_id)]
    await until(
        lender.store,
        topics,
        lambda tx: sandboxes.get(tx, sandbox_id),
        lambda s: s.state not in AWAKE,
        _PATIENCE_SECONDS,
    )
