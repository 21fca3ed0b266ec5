"""Small values under a scope and a key: the installation's own, the administrator's defaults, and each user's."""

from typing import Any

from sqlalchemy import bindparam, select

from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import settings

SYSTEM = "system"

_ONE = select(settings.c.value).where(settings.c.scope == bindparam("scope"), settings.c.key == bindparam("key"))
_ALL = select(settings.c.key, settings.c.value).where(settings.c.scope == bindparam("scope"))


def get(tx: Tx, scope: str, key: str) -> Any:
    return tx.execute(_ONE, {"scope": scope, "key": key}).scalar()


def all_in(tx: Tx, scope: str) -> dict[str, object]:
    return {row.key: row.value for row in tx.execute(_ALL, {"scope": scope})}


def put(tx: Tx, scope: str, key: str, value: Any) -> None:
    """Set a value, or with None remove its key."""
    if value is None:
        tx.execute(settings.delete().where(settings.c.scope == scope, settings.c.key == key))
    else:
        insert = tx.upsert(settings).values(scope=scope, key=key, value=value)
        tx.execute(insert.on_conflict_do_update(index_elements=["scope", "key"], set_={"value": insert.excluded.value}))


def setdefault(tx: Tx, scope: str, key: str, value: Any) -> Any:
    tx.execute(tx.upsert(settings).values(scope=scope, key=key, value=value).on_conflict_do_nothing())
    return get(tx, scope, key)


def lock_installation(tx: Tx) -> None:
    """Take the installation's one lock, for a decision that counts across trees and replicas."""
    tx.execute(_ONE.with_for_update(), {"scope": SYSTEM, "key": "installation"})
