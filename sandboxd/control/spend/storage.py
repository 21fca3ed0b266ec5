"""Each user's storage quota, and the server's own disk. Both refuse what is new; neither removes anything."""

import asyncio
import math
import time
from typing import Self

from pydantic import ByteSize

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend.space import StorageSpace
from sandboxd.errors import Conflict, Invalid, Problem
from sandboxd.link.session import Link
from sandboxd.rules import access
from sandboxd.rules.users import ADMIN, scopes
from sandboxd.store import retention
from sandboxd.store.accounts import quotas, storage
from sandboxd.store.accounts.quotas import Account
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs

_MEASURE_SECONDS = 5
_TIDY_SECONDS = 60
_IDLE_SHARE = 50
"""Measuring rests this many times as long as it took, so a large store is measured less often."""


def quota_of(limits: LimitsConfig, account: Account) -> int:
    return limits.user_storage if account.storage_bytes is None else account.storage_bytes


def _share_of_disk(space: StorageSpace, account: Account) -> float:
    """What a user with no quota of their own may keep in SQLite, whose disk may be far smaller than the default."""
    exempt = space.store.shared or account.storage_bytes is not None or account.scope in scopes(ADMIN, None)
    return math.inf if exempt else space.room.total // 4


def admit(tx: Tx, space: StorageSpace, user: str) -> None:
    """Refuse a new thread, sandbox or message if the disk is full or the user is over the storage quota.

    It goes by the last measure, unless that is over the quota.
    """
    space.room.refuse_if_full()
    (account,) = quotas.of(tx, scopes(user, None))
    if (account.stored_bytes or 0) >= min(quota_of(space.limits, account), _share_of_disk(space, account)):
        _admit_exactly(tx, space, user)


def _admit_exactly(tx: Tx, space: StorageSpace, user: str) -> None:
    (account,) = quotas.of(tx, scopes(user, None))
    for volumes, most, bound in (
        (True, quota_of(space.limits, account), "their storage quota"),
        (False, _share_of_disk(space, account), "a quarter of the server's disk"),
    ):
        if most < math.inf and storage.used(tx, user, volumes=volumes)[user] >= most:
            raise Conflict(
                "storage",
                f"user {user} has reached {ByteSize(most).human_readable()}, {bound}; "
                "archive or delete old threads (`sandboxd thread archive`, `thread delete`), "
                f"or an administrator can: sandboxd quota set --user {user} --storage SIZE",
            )


def new_upload(space: StorageSpace, user: str) -> blobs.Writer:
    """Start a blob that the storage quota may refuse. It is for work that has another copy."""
    return blobs.Writer(space.store, user, space.limits.upload, lambda tx: _admit_exactly(tx, space, user))


class Carries:
    """The carried work of one spawn. Whatever the spawn has not claimed by its end is removed."""

    def __init__(self, space: StorageSpace, user: str, given: object) -> None:
        """`given` is the request's `carry`, which may name an upload of this user."""
        self._space = space
        self._given = [(given, user)] if isinstance(given, str) else []
        self._made: list[tuple[str, str]] = []

    def new(self, user: str) -> blobs.Writer:
        blob = new_upload(self._space, user)
        self._made.append((blob.id, user))
        return blob

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        will_be_repeated = failure and (not isinstance(failure, Problem) or failure.status in (429, 503))
        for blob_id, user in self._made if will_be_repeated else (*self._made, *self._given):
            await blobs.discard(self._space.store, blob_id, user)


async def require_room(space: StorageSpace) -> None:
    """Raise `NoRoom` if the data folder's disk is full, or the database's."""
    space.room.refuse_if_full()
    await space.store.check_room()


async def wait_for_room(space: StorageSpace, link: Link) -> None:
    """Wait while the disk is full.

    What sandboxes report stays in their spools, so that what is left of the disk serves to stop them.
    """
    while not (space.store.shared or link.closed) and space.room.is_full:
        await asyncio.sleep(0.5)


async def measure(space: StorageSpace) -> None:
    """Bring each user's total of stored bytes up to date."""

    def changed(tx: Tx) -> dict[str, int]:
        known = quotas.stored_bytes(tx)
        now = dict.fromkeys(known, 0) | {scopes(user, None)[0]: size for user, size in storage.used(tx).items()}
        return {scope: size for scope, size in now.items() if size != known.get(scope, 0)}

    def record(tx: Tx, scope: str, size: int) -> None:
        quotas.put(tx, scope, stored_bytes=size)

    while not space.room.is_full:
        logs, more = await space.store.read(storage.measure_logs)
        if logs:
            await space.store.write(storage.record_logs, logs)
        if not more:
            break
    for scope, size in (await space.store.read(changed)).items():
        await space.store.write(record, scope, size)


async def keep_measuring(space: StorageSpace) -> None:
    while True:
        began = time.monotonic()
        await measure(space)
        await asyncio.sleep(min(600, max(_MEASURE_SECONDS, _IDLE_SHARE * (time.monotonic() - began))))


async def keep_reclaiming_space(space: StorageSpace) -> None:
    while True:
        await space.objects.remove_unneeded()
        await space.store.shrink()
        await asyncio.sleep(_TIDY_SECONDS)


async def delete_tree(space: StorageSpace, grant: ThreadGrant) -> None:
    """Removes an archived tree for good, with its logs and its sandboxes' saved work."""
    who, root = grant.who, grant.require("archive")
    access.require_person(who, "delete threads")
    if root.parent_id:
        raise Invalid("not_a_root", f"thread {root.id} is not a root; its tree's root is {root.root_id}")
    if root.status != "archived":
        raise Conflict("not_archived", f"thread {root.id} is not archived; run `sandboxd thread archive {root.id}`")
    places = await space.store.read(retention.sandboxes_of_tree, root.id)
    for sandbox_id in places:
        await lifecycle.wait_for_removal(space.store, sandbox_id)
    while await space.store.write(retention.remove_some_of_tree, root.id):
        pass
    for sandbox_id in places:
        await space.store.write(retention.remove_sandbox_if_unused, sandbox_id)
    await space.objects.remove_unneeded()
    await space.store.shrink()
