"""Each replica's heartbeat in the database, and which replicas count as alive."""

import asyncio
import os

from sandboxd.control.plane import Plane
from sandboxd.rules.sandboxes import liveness
from sandboxd.store import replicas
from sandboxd.store.base import Tx


def alive(tx: Tx, plane: Plane) -> set[str]:
    if not plane.store.shared:
        return {plane.replica}
    return {plane.replica, *liveness.alive(replicas.last_beats(tx), plane.contact, replicas.now(tx))}


async def announce(plane: Plane) -> None:
    """Record one heartbeat."""
    host, port = plane.address
    url = os.environ.get("SANDBOXD_REPLICA_URL") or plane.config.server.replica_url or f"http://{host}:{port}"

    def record(tx: Tx) -> liveness.Contact:
        contact = liveness.beat(plane.contact, replicas.now(tx))
        replicas.beat(tx, plane.replica, url, contact.last)
        if liveness.judges_others(contact, contact.last):
            replicas.forget_silent(tx, contact.last - 3600)
        return contact

    plane.contact = await plane.store.write(record)


async def beat(plane: Plane) -> None:
    while True:
        await asyncio.sleep(liveness.BEAT_SECONDS)
        await announce(plane)
