"""The record of who did what."""

from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store.accounts import audit as stored
from sandboxd.store.accounts.audit import Entry as Entry
from sandboxd.store.base import Store, Tx
from sandboxd.store.paging import Page


async def record(store: Store, entry: Entry) -> None:
    """Add an entry, or complete the one that was written as its request began."""
    await store.write(stored.record, entry)


def listing(
    tx: Tx, /, who: Principal, limit: int, cursor: str | None, since: float | None, **equal: str | None
) -> Page[Entry]:
    access.require_operator(who, "read the audit log")
    return stored.listing(tx, limit, cursor, since, **equal)
