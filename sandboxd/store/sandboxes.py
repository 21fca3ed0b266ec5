"""Queries on sandboxes, and on the commands that wait for their runners."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from sqlalchemy import ColumnElement, Row, bindparam, exists, func, or_, select, text

from sandboxd.rules.sandboxes.sandbox import AWAKE, Sandbox, SandboxState
from sandboxd.rules.users import EVERYONE
from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page, by_prefix, page
from sandboxd.store.tables.sandboxes import commands, sandboxes
from sandboxd.store.tables.threads import LIVE, threads

_ONE = sandboxes.select().where(sandboxes.c.id == bindparam("id"))
_LOCKED = _ONE.with_for_update()
_UPDATE = sandboxes.update().where(sandboxes.c.id == bindparam("_id"))
_INSERT = sandboxes.insert()
_COMMANDS = commands.select().where(commands.c.sandbox_id == bindparam("id")).order_by(commands.c.id)
_AWAKE = sandboxes.c.state.in_(AWAKE)
_ANY_IN_LINE = select(sandboxes.c.id).where(sandboxes.c.state == "pending").limit(1)
_SUPERVISED = {"state", "owner", "epoch", "removal", "spare_key"}


def find(tx: Tx, sandbox_id: str, *, lock: bool = False) -> Sandbox | None:
    row = tx.execute(_LOCKED if lock else _ONE, {"id": sandbox_id}).mappings().first()
    return Sandbox(**row) if row else None


def get(tx: Tx, given: str, *, user: str | None = None, lock: bool = False) -> Sandbox:
    """Find a sandbox by id, or by a prefix among those of `user` or everyone.

    A change that locks a tree too locks that first.
    """
    visible = [sandboxes.c.user == user] if user else []
    return find(tx, given, lock=lock) or Sandbox(**by_prefix(tx, sandboxes, "sb", "sandbox", given, *visible))


def where(tx: Tx, *conditions: ColumnElement[bool]) -> list[Sandbox]:
    query = sandboxes.select().where(*conditions).order_by(sandboxes.c.changed_at)
    return [Sandbox(**row) for row in tx.execute(query).mappings()]


def listing(tx: Tx, user: str | None, spares: bool, limit: int, cursor: str | None) -> Page[Sandbox]:
    """A page of the sandboxes of `user`, or of everyone, that have not been removed."""
    query = sandboxes.select().where(sandboxes.c.state.in_(set(get_args(SandboxState)) - {"removed"}))
    if user:
        query = query.where(sandboxes.c.user == user)
    return page(tx, sandboxes, query if spares else query.where(sandboxes.c.user.is_not(None)), Sandbox, limit, cursor)


def claimed_in(tx: Tx, project_id: str) -> list[Sandbox]:
    """A project's sandboxes that are neither spares nor removed."""
    return where(
        tx, sandboxes.c.project_id == project_id, sandboxes.c.state != "removed", sandboxes.c.user.is_not(None)
    )


def ready_for(tx: Tx, user: str) -> list[Sandbox]:
    """A user's cloud sandboxes that are ready."""
    return where(tx, sandboxes.c.user == user, sandboxes.c.kind == "cloud", sandboxes.c.state == "ready")


def unsaved(tx: Tx) -> list[Sandbox]:
    """The sandboxes that are kept because their work could not be saved."""
    return where(tx, sandboxes.c.state == "failed", sandboxes.c.reason == "save_failed")


def left_behind(tx: Tx) -> list[str]:
    """The ids of a few sandboxes that are down and have no live thread, and so should have been removed.

    Those that cannot be saved are left out.
    """
    down = (sandboxes.c.state.in_(("asleep", "failed")), sandboxes.c.reason.is_distinct_from("save_failed"))
    unused = ~exists().where(threads.c.sandbox_id == sandboxes.c.id, text(LIVE))
    query = select(sandboxes.c.id).where(*down, sandboxes.c.standalone.is_(False), unused)
    return list(tx.execute(query.order_by(sandboxes.c.changed_at).limit(8)).scalars())


def add(tx: Tx, sandbox: Sandbox) -> None:
    sandbox.changed_at = sandbox.created_at
    tx.execute(_INSERT, vars(sandbox))
    tx.publish(hub.SANDBOXES)


@contextmanager
def changing(tx: Tx, which: str | Sandbox) -> Iterator[Sandbox]:
    """Lock a sandbox by its id, or take one that is locked, and write back what the block changes of it."""
    sandbox = get(tx, which, lock=True) if isinstance(which, str) else which
    before = dict(vars(sandbox))
    yield sandbox
    if sandbox.state != before["state"]:
        sandbox.changed_at = time.time()
    if changes := {name: value for name, value in vars(sandbox).items() if value != before[name]}:
        tx.execute(_UPDATE, {"_id": sandbox.id, **changes})
    if changes.keys() - {"acked"}:
        tx.publish(hub.sandbox(sandbox.id))
    if changes.keys() & _SUPERVISED:
        tx.publish(hub.SANDBOXES)


def any_in_line(tx: Tx) -> bool:
    return tx.execute(_ANY_IN_LINE).first() is not None


def in_line(tx: Tx) -> list[Sandbox]:
    """The sandboxes that wait to start, oldest first."""
    return where(tx, sandboxes.c.state == "pending")


def _taking_room(scope: str) -> list[ColumnElement[bool]]:
    kind, _, name = scope.partition(":")
    own = [] if scope == EVERYONE else [sandboxes.c["user" if kind == "user" else "project_id"] == name]
    return [_AWAKE, sandboxes.c.kind == "cloud", *own, *([sandboxes.c.user.is_not(None)] if own else [])]


def awake(tx: Tx, scope: str) -> list[Sandbox]:
    """The sandboxes that take room in a scope."""
    return where(tx, *_taking_room(scope))


def count_awake(tx: Tx, scope: str) -> int:
    return int(tx.execute(select(func.count()).where(*_taking_room(scope))).scalar_one())


def kept_by(tx: Tx, replica: str) -> list[Sandbox]:
    return where(tx, _AWAKE, sandboxes.c.owner == replica)


def unkept(tx: Tx, alive: Collection[str]) -> list[str]:
    """The ids of the awake sandboxes that none of these replicas keeps."""
    no_keeper = or_(sandboxes.c.owner.is_(None), sandboxes.c.owner.not_in(alive))
    return list(tx.execute(select(sandboxes.c.id).where(_AWAKE, no_keeper).order_by(sandboxes.c.id)).scalars())


def spares(tx: Tx) -> list[Sandbox]:
    return where(tx, sandboxes.c.state.in_(("pending", *AWAKE)), sandboxes.c.user.is_(None))


def failed_spare_keys(tx: Tx, since: float) -> set[str]:
    failed = (sandboxes.c.state == "removed", sandboxes.c.changed_at > since, sandboxes.c.reason.is_not(None))
    return set(tx.execute(select(sandboxes.c.spare_key).where(*failed)).scalars())


def any_started_since(tx: Tx, since: float) -> bool:
    starting = select(sandboxes.c.id).where(sandboxes.c.state == "starting", sandboxes.c.changed_at > since)
    return tx.execute(starting.limit(1)).first() is not None


def asleep_since(tx: Tx, before: float, limit: int) -> list[str]:
    """The ids of cloud sandboxes that have slept since `before`, and still have a volume."""
    idle = (sandboxes.c.state == "asleep", sandboxes.c.changed_at < before, sandboxes.c.released.is_(False))
    query = select(sandboxes.c.id).where(*idle, sandboxes.c.kind == "cloud").order_by(sandboxes.c.changed_at)
    return list(tx.execute(query.limit(limit)).scalars())


def machines(tx: Tx, user: str | None = None) -> list[Sandbox]:
    """People's own machines that have not been removed; with `user`, only hers."""
    own = [sandboxes.c.user == user] if user else []
    return where(tx, sandboxes.c.kind == "host", sandboxes.c.state != "removed", *own)


def claim_spare(tx: Tx, key: str) -> Sandbox | None:
    """Lock a spare that nobody else is claiming. One that is still starting is further along than a new sandbox."""
    query = (
        sandboxes.select()
        .where(
            sandboxes.c.state.in_(("ready", "starting")), sandboxes.c.spare_key == key, sandboxes.c.removal.is_(None)
        )
        .order_by(sandboxes.c.state, sandboxes.c.changed_at)
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    row = tx.execute(query).mappings().first()
    return Sandbox(**row) if row else None


def waiting_commands(tx: Tx, sandbox_id: str) -> list[Row[Any]]:
    return list(tx.execute(_COMMANDS, {"id": sandbox_id}))


def finish_command(tx: Tx, sandbox_id: str, command_id: int, *, announce: bool) -> None:
    tx.execute(commands.delete().where(commands.c.id == command_id))
    if announce:
        tx.publish(hub.sandbox(sandbox_id))


def drop_commands(tx: Tx, sandbox_id: str) -> None:
    tx.execute(commands.delete().where(commands.c.sandbox_id == sandbox_id))
    tx.publish(hub.sandbox(sandbox_id))


def unfinished_stops(tx: Tx, sandbox_ids: Collection[str], thread_ids: Collection[str]) -> list[str]:
    query = select(commands.c.thread_id).where(commands.c.sandbox_id.in_(sandbox_ids), commands.c.op == "stop")
    return sorted(set(tx.execute(query).scalars()).intersection(thread_ids))
