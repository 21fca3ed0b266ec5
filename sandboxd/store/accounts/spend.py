"""Keeps the sums of spend up to date with the log, and the reservations of calls in flight."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from sqlalchemy import bindparam, or_, select

from sandboxd.rules.event_types import ModelCalled
from sandboxd.rules.reservations import Reservation
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import scopes
from sandboxd.store.base import Tx
from sandboxd.store.tables.spend import TOKENS, daily_spend, open_calls, recent_spend

RECENT_SECONDS = 3600
FREED = "reservations"
"""The topic that says that a call has ended."""
_ABANDONED_SECONDS = 7 * 86400

_IN_FLIGHT = open_calls.c.abandoned_at.is_(None)
_THE_CALL = open_calls.c.id == bindparam("call_id")
_OPEN = open_calls.insert()
_NOTE = open_calls.update().where(_THE_CALL, _IN_FLIGHT)
_RESERVED = select(open_calls.c.reserved_usd, open_calls.c.lineage, open_calls.c.user, open_calls.c.project_id)
_SAME_TREE = open_calls.c.root_id == bindparam("root")
_IN_TREE = _RESERVED.where(_SAME_TREE)
_IN_SCOPES = _RESERVED.where(
    _SAME_TREE | (open_calls.c.user == bindparam("who")) | (open_calls.c.project_id == bindparam("project"))
)
_CLOSE = open_calls.delete().where(_THE_CALL).returning(open_calls.c.abandoned_at, open_calls.c.call)


class StoredCaller(TypedDict):
    """As much of a call's maker as another process needs to charge the call."""

    thread_id: str
    turn: int
    attempt: int
    call_id: str


@dataclass(frozen=True)
class ClosedCall:
    charged: Mapping[str, object] | None
    """The estimate that was charged for it, if it had been abandoned."""


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


def record(tx: Tx, thread: Thread, call: ModelCalled, at: float) -> None:
    tx.execute(recent_spend.insert(), {"at": at, "root_id": thread.root_id, "cost_usd": call["cost_usd"]})
    model = "".join(filter(str.isprintable, call["model"] or ""))[:200]
    key = {"day": day_of(at), "root_id": thread.root_id, "project_id": thread.project_id or "", "model": model}
    sums = {"calls": 1, **{name: value for name, value in call.items() if name in (*TOKENS, "cost_usd")}}
    insert = tx.upsert(daily_spend).values(**key, **sums, user=thread.user, estimated=call["estimated"])
    added = {name: daily_spend.c[name] + insert.excluded[name] for name in sums}
    estimated = or_(daily_spend.c.estimated, insert.excluded.estimated)
    tx.execute(insert.on_conflict_do_update(index_elements=list(key), set_={**added, "estimated": estimated}))


def open_call(
    tx: Tx,
    replica: str,
    thread: Thread,
    lineage: Sequence[str],
    caller: StoredCaller,
    usd: float,
    call: Mapping[str, object],
) -> None:
    """Reserve `usd` for a call. `call` is what to charge, should its replica die."""
    whose = {"root_id": thread.root_id, "user": thread.user, "project_id": thread.project_id, "lineage": lineage}
    own = {"id": caller["call_id"], "replica": replica, "caller": caller, "call": call, "reserved_usd": usd}
    tx.execute(_OPEN, whose | own)


def note(tx: Tx, call_id: str, usd: float, call: Mapping[str, object]) -> bool:
    """Update an open call's reservation and its cost so far. Returns whether it is still open."""
    return bool(tx.execute(_NOTE, {"call_id": call_id, "reserved_usd": usd, "call": call}).rowcount)


def close(tx: Tx, call_id: str) -> ClosedCall | None:
    """Delete an open call. None if it was closed already: only the transaction that closes a call may charge it."""
    tx.publish(FREED)
    row = tx.execute(_CLOSE, {"call_id": call_id}).first()
    return ClosedCall(None if row.abandoned_at is None else row.call) if row else None


def reservations(tx: Tx, thread: Thread, *, across_trees: bool) -> list[Reservation]:
    """The reservations of the thread's tree, and with `across_trees` also of its user and its project."""
    whose = {"root": thread.root_id, "who": thread.user, "project": thread.project_id}
    rows = tx.execute(_IN_SCOPES if across_trees else _IN_TREE, whose)
    return [Reservation(row.reserved_usd, [*row.lineage, *scopes(row.user, row.project_id)]) for row in rows]


def replicas_with_calls(tx: Tx) -> set[str]:
    return set(tx.execute(select(open_calls.c.replica).where(_IN_FLIGHT).distinct()).scalars())


def abandon(tx: Tx, replica: str, now: float) -> tuple[StoredCaller, Mapping[str, object]] | None:
    """End the reservation of one of a dead replica's calls. Returns its caller, and its last note to charge."""
    query = open_calls.select().where(open_calls.c.replica == replica, _IN_FLIGHT)
    if not (row := tx.execute(query.limit(1).with_for_update(skip_locked=True)).first()):
        return None
    tx.execute(_NOTE, {"call_id": row.id, "reserved_usd": 0, "abandoned_at": now})
    tx.publish(FREED)
    return row.caller, row.call


def forget_old(tx: Tx, now: float) -> None:
    tx.execute(recent_spend.delete().where(recent_spend.c.at < now - RECENT_SECONDS))
    tx.execute(open_calls.delete().where(open_calls.c.abandoned_at < now - _ABANDONED_SECONDS))
