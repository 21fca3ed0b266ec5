"""Sealed tokens that expire, each under the digest of the secret that opens it."""

import time

from sqlalchemy import select

from sandboxd.store.base import Tx
from sandboxd.store.tables.sessions import sessions

ENDED = "sessions"
"""The topic for a session that was ended."""


def add(tx: Tx, digest: str, sealed: str, seconds: float) -> None:
    now = time.time()
    tx.execute(sessions.delete().where(sessions.c.expires_at <= now))
    tx.execute(sessions.insert().values(digest=digest, sealed=sealed, expires_at=now + seconds))


def find(tx: Tx, digest: str) -> str | None:
    query = select(sessions.c.sealed).where(sessions.c.digest == digest, sessions.c.expires_at > time.time())
    return tx.execute(query).scalar()


def take(tx: Tx, digest: str) -> str | None:
    """Delete a session and return its sealed token. Of any number of callers on any replicas, one gets it."""
    delete = sessions.delete().where(sessions.c.digest == digest, sessions.c.expires_at > time.time())
    return tx.execute(delete.returning(sessions.c.sealed)).scalar()


def end(tx: Tx, digest: str) -> None:
    if take(tx, digest):
        tx.publish(ENDED)
