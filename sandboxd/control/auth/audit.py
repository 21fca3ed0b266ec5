"""The record of who did what."""

from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store.accounts import audit as stored
from sandboxd.store.accounts.audit import Entry
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page


def listing(
    tx: Tx, /, who: Principal, limit: int, cursor: str | None, since: float | None, **equal: str | None
) -> Page[Entry]:
    access.require_operator(who, "read the audit log")
    return stored.listing(tx, limit, cursor, since, **equal)
