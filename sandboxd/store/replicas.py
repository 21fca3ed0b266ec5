"""Queries on the replicas' heartbeats. Only PostgreSQL has replicas, and every time is by its clock."""

from sqlalchemy import Double, cast, extract, func, select

from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import replicas


def now(tx: Tx) -> float:
    return float(tx.execute(select(cast(extract("epoch", func.clock_timestamp()), Double))).scalar_one())


def last_beats(tx: Tx) -> list[tuple[str, float]]:
    return [(row.id, row.seen_at) for row in tx.execute(select(replicas.c.id, replicas.c.seen_at))]


def url_of(tx: Tx, replica: str) -> str | None:
    return tx.execute(select(replicas.c.url).where(replicas.c.id == replica)).scalar()


def beat(tx: Tx, replica: str, url: str, at: float) -> None:
    insert = tx.upsert(replicas).values(id=replica, url=url, seen_at=at)
    tx.execute(insert.on_conflict_do_update(index_elements=["id"], set_={"seen_at": at}))


def forget_silent(tx: Tx, since: float) -> None:
    tx.execute(replicas.delete().where(replicas.c.seen_at < since))


def sign_off(tx: Tx, replica: str) -> None:
    """Remove a replica that is shutting down, so that others adopt its sandboxes at once."""
    tx.execute(replicas.delete().where(replicas.c.id == replica))
    tx.publish(hub.SANDBOXES)
