"""`Idempotency-Key`: a repeated request gets the first one's result, recorded in the same transaction."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandboxd.errors import Invalid
from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import requests

KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Key:
    digest: str
    fingerprint: str

    @classmethod
    def of(cls, caller: str, target: str, key: str | None, body: str) -> "Key | None":
        return cls(_digest(f"{caller} {target} {key}"), _digest(body)) if key else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def earlier(tx: Tx, key: Key | None) -> list[str] | None:
    row = tx.execute(requests.select().where(requests.c.key == key.digest)).first() if key else None
    if key and row and row.fingerprint != key.fingerprint:
        raise Invalid("idempotency_key_reused", "this Idempotency-Key was used for a different request; use a new one")
    return row.result if row else None


def once(tx: Tx, key: Key | None, act: Callable[[], list[str]]) -> list[str]:
    if key is None:
        return act()
    # On PostgreSQL this waits for a twin that has not committed yet.
    insert = tx.upsert(requests).values(key=key.digest, fingerprint=key.fingerprint, at=time.time())
    if tx.execute(insert.on_conflict_do_nothing().returning(requests.c.key)).first() is None:
        return earlier(tx, key) or []
    result = act()
    tx.execute(requests.update().where(requests.c.key == key.digest).values(result=result))
    return result


def forget_old(tx: Tx, now: float) -> None:
    tx.execute(requests.delete().where(requests.c.at < now - KEPT_SECONDS))
