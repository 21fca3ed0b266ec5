"""Which replicas are alive. Each says so in the database, by the database's clock."""

import asyncio
import os

from sqlalchemy import Double, cast, extract, func, select

from sandboxd.control.plane import Plane
from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import replicas

BEAT_SECONDS = 2.0
_DEAD_SECONDS = 10.0
_NOW = cast(extract("epoch", func.clock_timestamp()), Double)


def alive(tx: Tx, plane: Plane) -> set[str]:
    if not plane.store.shared:
        return {plane.replica}
    return {
        plane.replica,
        *tx.execute(select(replicas.c.id).where(replicas.c.seen_at > _NOW - _DEAD_SECONDS)).scalars(),
    }


def any_alive(tx: Tx) -> bool:
    return tx.execute(select(replicas.c.id).where(replicas.c.seen_at > _NOW - _DEAD_SECONDS)).first() is not None


def url_of(tx: Tx, replica: str) -> str | None:
    return tx.execute(select(replicas.c.url).where(replicas.c.id == replica)).scalar()


def announce(tx: Tx, plane: Plane) -> None:
    host, port = plane.address
    url = os.environ.get("SANDBOXD_REPLICA_URL") or plane.config.server.replica_url or f"http://{host}:{port}"
    insert = tx.upsert(replicas).values(id=plane.replica, url=url, seen_at=_NOW)
    tx.execute(insert.on_conflict_do_update(index_elements=["id"], set_={"seen_at": _NOW}))
    tx.execute(replicas.delete().where(replicas.c.seen_at < _NOW - 3600))


async def beat(plane: Plane) -> None:
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        await plane.store.write(announce, plane)


def leave(tx: Tx, plane: Plane) -> None:
    tx.execute(replicas.delete().where(replicas.c.id == plane.replica))
    tx.publish(hub.SANDBOXES)
