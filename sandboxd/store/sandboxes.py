"""Queries on sandboxes, and on the commands that wait for their runners."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Row, bindparam, exists, select, text

from sandboxd.model.sandbox import Sandbox
from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.paging import by_prefix
from sandboxd.store.tables.sandboxes import commands, sandboxes
from sandboxd.store.tables.threads import LIVE, threads

_ONE = sandboxes.select().where(sandboxes.c.id == bindparam("id"))
_LOCKED = _ONE.with_for_update()
_UPDATE = sandboxes.update().where(sandboxes.c.id == bindparam("_id"))
_INSERT = sandboxes.insert()
_COMMANDS = commands.select().where(commands.c.sandbox_id == bindparam("id")).order_by(commands.c.id)
_SUPERVISED = {"state", "owner", "epoch", "removal"}


def find(tx: Tx, sandbox_id: str, *, lock: bool = False) -> Sandbox | None:
    row = tx.execute(_LOCKED if lock else _ONE, {"id": sandbox_id}).mappings().first()
    return Sandbox(**row) if row else None


def get(tx: Tx, given: str, *visible: ColumnElement[bool], lock: bool = False) -> Sandbox:
    """By id or prefix. A change that locks a tree too locks that first."""
    return find(tx, given, lock=lock) or Sandbox(**by_prefix(tx, sandboxes, "sb", "sandbox", given, *visible))


def where(tx: Tx, *conditions: ColumnElement[bool]) -> list[Sandbox]:
    query = sandboxes.select().where(*conditions).order_by(sandboxes.c.changed_at)
    return [Sandbox(**row) for row in tx.execute(query).mappings()]


def left_behind(tx: Tx) -> list[str]:
    """A few whose last thread was archived while the runtime could not remove them. Not those that cannot be saved."""
    down = (sandboxes.c.state.in_(("asleep", "failed")), sandboxes.c.reason.is_distinct_from("save_failed"))
    unused = ~exists().where(threads.c.sandbox_id == sandboxes.c.id, text(LIVE))
    query = select(sandboxes.c.id).where(*down, sandboxes.c.standalone.is_(False), unused)
    return list(tx.execute(query.order_by(sandboxes.c.changed_at).limit(8)).scalars())


def add(tx: Tx, sandbox: Sandbox) -> None:
    sandbox.changed_at = sandbox.created_at
    tx.execute(_INSERT, vars(sandbox))
    tx.publish(hub.SANDBOXES)


def update(tx: Tx, sandbox: Sandbox, **changes: Any) -> None:
    if "state" in changes:
        changes = {"reason": None, "detail": None, "changed_at": time.time(), **changes}
    vars(sandbox).update(changes)
    tx.execute(_UPDATE, {"_id": sandbox.id, **changes})
    if changes.keys() - {"acked"}:
        tx.publish(hub.sandbox(sandbox.id))
    if changes.keys() & _SUPERVISED:
        tx.publish(hub.SANDBOXES)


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
