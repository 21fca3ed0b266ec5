"""Queries on the audit log."""

from dataclasses import dataclass, field

from sandboxd.store.base import Tx
from sandboxd.store.paging import Page, page
from sandboxd.store.tables.tenancy import audit


@dataclass(frozen=True)
class Entry:
    id: str
    created_at: float
    user: str
    thread_id: str | None
    token_id: str | None
    action: str
    request: str
    target: str | None
    status: int | None
    address: str | None
    facts: dict[str, object] = field(default_factory=dict)


def record(tx: Tx, entry: Entry) -> None:
    """Add an entry, or complete the one that was written as its request began."""
    insert = tx.upsert(audit)
    outcome = {name: insert.excluded[name] for name in ("target", "status", "facts")}
    tx.execute(insert.on_conflict_do_update(index_elements=["id"], set_=outcome), vars(entry))


def listing(tx: Tx, /, limit: int, cursor: str | None, since: float | None, **equal: str | None) -> Page[Entry]:
    query = audit.select().where(*(audit.c[name] == value for name, value in equal.items() if value))
    return page(tx, audit, query if since is None else query.where(audit.c.created_at >= since), Entry, limit, cursor)
