"""Events that wait to be exported. A row is leased while it is being sent, and removed once it has arrived."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import func, select

from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import outbox


@dataclass(frozen=True)
class Leased:
    id: int
    thread_id: str
    seq: int
    attempts: int
    """How often it was leased before."""


def lease(tx: Tx, consumer: str, limit: int, seconds: float) -> list[Leased]:
    """Take rows that are due. No other replica gets them for `seconds`."""
    now = time.time()
    due = outbox.select().where(outbox.c.consumer == consumer, outbox.c.due_at <= now).order_by(outbox.c.due_at)
    rows = list(tx.execute(due.limit(limit).with_for_update(skip_locked=True)))
    if rows:
        leased = outbox.update().where(outbox.c.id.in_([row.id for row in rows]))
        tx.execute(leased.values(due_at=now + seconds, attempts=outbox.c.attempts + 1))
    return [Leased(row.id, row.thread_id, row.seq, row.attempts) for row in rows]


def postpone(tx: Tx, ids: Collection[int], seconds: float) -> None:
    tx.execute(outbox.update().where(outbox.c.id.in_(ids)).values(due_at=time.time() + seconds))


def finish(tx: Tx, ids: Collection[int]) -> None:
    tx.execute(outbox.delete().where(outbox.c.id.in_(ids)))


def next_due(tx: Tx, consumer: str) -> float | None:
    return tx.execute(select(func.min(outbox.c.due_at)).where(outbox.c.consumer == consumer)).scalar()
