"""Sums across threads. Each reads a range of days, a window of minutes or the live rows, never the whole history."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Integer, Row, cast, func, select

from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import outbox
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.tables.spend import TOKENS, daily_spend, recent_spend
from sandboxd.store.tables.threads import threads

Grouping = Literal["tree", "user", "project", "model", "day"]

_COLUMNS = {"tree": "root_id", "project": "project_id"}
_NUMBER = func.count().label("number")
_SUMS = (
    *(func.coalesce(func.sum(daily_spend.c[name]), 0).label(name) for name in ("calls", *TOKENS, "cost_usd")),
    func.coalesce(func.max(cast(daily_spend.c.estimated, Integer)), 0).label("estimated"),
)


@dataclass(frozen=True)
class Sums:
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    estimated: bool


def _sums(row: Row[Any]) -> Sums:
    """Convert a row to plain numbers: PostgreSQL sums integers as decimals."""
    counts = {name: int(getattr(row, name)) for name in ("calls", *TOKENS)}
    return Sums(**counts, cost_usd=float(row.cost_usd), estimated=bool(row.estimated))


def spend(
    tx: Tx, by: Grouping, since: str, until: str, user: str | None, project_id: str | None, limit: int
) -> tuple[dict[str, Sums], Sums]:
    """The sums for each key, dearest or latest first, and the total over all keys."""
    conditions: list[ColumnElement[bool]] = [daily_spend.c.day.between(since, until)]
    conditions += [daily_spend.c.user == user] if user else []
    conditions += [daily_spend.c.project_id == project_id] if project_id else []
    key = daily_spend.c[_COLUMNS.get(by, by)]
    order = (key.desc(),) if by == "day" else (func.sum(daily_spend.c.cost_usd).desc(), key)
    grouped = select(key.label("key"), *_SUMS).where(*conditions).group_by(key).order_by(*order).limit(limit)
    total = tx.execute(select(*_SUMS).where(*conditions)).one()
    return {row.key: _sums(row) for row in tx.execute(grouped)}, _sums(total)


def spent_since(tx: Tx, since: float) -> dict[str, float]:
    """The dollars that each tree has spent since that time, by its root's id."""
    spent = func.sum(recent_spend.c.cost_usd).label("spent")
    query = select(recent_spend.c.root_id, spent).where(recent_spend.c.at >= since)
    return {row.root_id: row.spent for row in tx.execute(query.group_by(recent_spend.c.root_id))}


def activity(tx: Tx) -> dict[tuple[str, str], int]:
    """How many threads are queued and running, by root and status."""
    query = select(threads.c.root_id, threads.c.status, _NUMBER).where(threads.c.status.in_(["queued", "running"]))
    return {
        (row.root_id, row.status): row.number for row in tx.execute(query.group_by(threads.c.root_id, threads.c.status))
    }


def threads_by_status(tx: Tx, statuses: Collection[str]) -> dict[str, int]:
    return _counts(tx, threads.c.status, statuses)


def sandboxes_by_state(tx: Tx, states: Collection[str]) -> dict[str, int]:
    return _counts(tx, sandboxes.c.state, states)


def _counts(tx: Tx, column: ColumnElement[str], values: Collection[str]) -> dict[str, int]:
    found = tx.execute(select(column.label("value"), _NUMBER).where(column.in_(values)).group_by(column))
    return dict.fromkeys(values, 0) | {row.value: row.number for row in found}


def oldest_queued(tx: Tx) -> float | None:
    """When the oldest turn that has never started was opened. One that waits for an answer has started."""
    waiting = threads.c.status == "queued", threads.c.started_at.is_(None)
    return tx.execute(select(func.min(threads.c.turn_at)).where(*waiting)).scalar()


def outbox_size(tx: Tx, consumer: str) -> int:
    return int(tx.execute(select(func.count()).where(outbox.c.consumer == consumer)).scalar_one())
