"""Makes room under a user's storage quota by dropping the files of earlier turns. Each sandbox's latest stay."""

import asyncio
import logging
from dataclasses import replace

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.checkpoints import assembling
from sandboxd.control.spend.storage import quota_of
from sandboxd.control.work import saved_work
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import sandboxes
from sandboxd.store.accounts import quotas
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, checkpoints

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 10


async def keep_within_quotas(saves: WorkStorage) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        for user in await saves.store.read(_over_quota, saves.limits):
            await thin_one(saves, user)


def _over_quota(tx: Tx, limits: LimitsConfig) -> list[str]:
    """The users whose last measure has reached their quota."""
    stored = {scope: size for scope, size in quotas.stored_bytes(tx).items() if size}
    accounts = quotas.of(tx, list(stored)) if stored else []
    return [each.scope.partition(":")[2] for each in accounts if stored[each.scope] >= quota_of(limits, each)]


async def make_room(saves: WorkStorage, sandbox_id: str) -> bool:
    """Thin one sandbox of this sandbox's user, the longest unchanged first. False if none has anything to drop."""
    try:
        return await thin_one(saves, (await saves.store.read(sandboxes.get, sandbox_id)).user or "")
    except Problem:
        return False


async def thin_one(saves: WorkStorage, user: str) -> bool:
    for sandbox_id in await saves.store.read(checkpoints.with_spare_pieces, user):
        try:
            await _thin(saves, await saves.store.read(sandboxes.get, sandbox_id))
        except Problem as problem:
            logger.warning("the checkpoints of sandbox %s cannot be thinned: %s", sandbox_id, problem.message)
        else:
            return True
    return False


async def _thin(saves: WorkStorage, sandbox: Sandbox) -> None:
    pieces = await saves.store.read(checkpoints.pieces_of, sandbox.id)
    if not pieces or ((last := pieces[max(pieces)]).superseded and sandbox.released):
        return await saves.store.write(checkpoints.remove_pieces, sandbox.id, list(pieces))
    async with blobs.Writer(saves.store, sandbox.user) as blob:
        async with assembling.pool(saves, sandbox) as pool:
            state = await pool.load(last.id)
            await pool.write(state, blob.write, as_piece=True)
        await blob.finish()

        def swap(tx: Tx) -> None:
            saved_work.share_bases(tx, sandbox, blob.id, state.bases)
            checkpoints.remove_pieces(tx, sandbox.id, list(pieces))
            checkpoints.add_piece(tx, replace(last, parent="", blob_id=blob.id), sandbox.user)

        await saves.store.write(swap)
