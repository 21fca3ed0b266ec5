"""Each scope's quotas, its pause, and what it has spent this month."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, bindparam, case

from sandboxd.store.base import Tx
from sandboxd.store.tables.tenancy import quotas

PAUSES = "pauses"

_SOME = quotas.select().where(quotas.c.scope.in_(bindparam("scopes", expanding=True)))


@dataclass
class Account:
    scope: str
    sandboxes: int | None = None
    monthly_usd: float | None = None
    paused_at: float | None = None
    paused_by: str | None = None
    month: str | None = None
    spent_usd: float | None = None
    storage_bytes: int | None = None
    stored_bytes: int | None = None

    @property
    def spent(self) -> float:
        return (self.spent_usd or 0) if self.month == _this_month() else 0


def _this_month() -> str:
    return time.strftime("%Y-%m", time.gmtime())


def of(tx: Tx, scopes: Collection[str]) -> list[Account]:
    stored = {row["scope"]: Account(**row) for row in tx.execute(_SOME, {"scopes": list(scopes)}).mappings()}
    return [stored.get(scope) or Account(scope) for scope in scopes]


def paused(tx: Tx) -> list[Account]:
    return _where(tx, quotas.c.paused_at.is_not(None))


def stored_bytes(tx: Tx) -> dict[str, int]:
    """The last measure of each scope that stores anything."""
    return {account.scope: account.stored_bytes or 0 for account in _where(tx, quotas.c.stored_bytes > 0)}


def _where(tx: Tx, *conditions: ColumnElement[bool]) -> list[Account]:
    return [Account(**row) for row in tx.execute(quotas.select().where(*conditions)).mappings()]


def put(tx: Tx, scope: str, **changes: Any) -> None:
    insert = tx.upsert(quotas).values(scope=scope, **changes)
    tx.execute(insert.on_conflict_do_update(index_elements=["scope"], set_=changes))


def charge(tx: Tx, scopes: Collection[str], cost_usd: float) -> None:
    month = _this_month()
    total = case((quotas.c.month == month, quotas.c.spent_usd + cost_usd), else_=cost_usd)
    insert = tx.upsert(quotas).values([{"scope": scope, "month": month, "spent_usd": cost_usd} for scope in scopes])
    tx.execute(insert.on_conflict_do_update(index_elements=["scope"], set_={"month": month, "spent_usd": total}))
