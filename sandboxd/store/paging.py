"""Pages of rows, newest first, by a cursor that stays right while rows are added."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, RowMapping, Select, Table, and_, or_

from sandboxd.errors import Invalid, NotFound
from sandboxd.store.base import Tx

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


def page(tx: Tx, table: Table, query: Select[Any], make: Callable[..., T], limit: int, cursor: str | None) -> Page[T]:
    if cursor:
        created_at, _, last_id = cursor.partition("_")
        try:
            before = float(created_at)
        except ValueError:
            raise Invalid("cursor", "the cursor must be a list's next_cursor, unchanged") from None
        query = query.where(table.c.created_at <= before, or_(table.c.created_at < before, table.c.id < last_id))
    rows = tx.execute(query.order_by(table.c.created_at.desc(), table.c.id.desc()).limit(limit + 1)).mappings().all()
    more = f"{rows[limit - 1]['created_at']!r}_{rows[limit - 1]['id']}" if len(rows) > limit else None
    return Page([make(**row) for row in rows[:limit]], more)


def by_prefix(tx: Tx, table: Table, kind: str, noun: str, given: str, *visible: ColumnElement[bool]) -> RowMapping:
    """The one row whose id starts as given, with or without its `kind-`."""
    prefix = f"{kind}-{given.lower().removeprefix(f'{kind}-')}"
    match = and_(table.c.id >= prefix, table.c.id < prefix + "~", *visible)
    rows = tx.execute(table.select().where(match).limit(2)).mappings().all() if prefix != f"{kind}-" else []
    if not rows:
        raise NotFound(f"unknown_{noun}", f"there is no {noun} {given} that you can reach")
    if len(rows) > 1:
        raise Invalid("ambiguous_id", f"more than one {noun} starts with {given}; give more of the id")
    return rows[0]
