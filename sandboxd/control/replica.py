"""This replica's identity and heartbeat, and which replicas it counts as alive."""

import asyncio

from sandboxd.rules.sandboxes import liveness
from sandboxd.store import replicas
from sandboxd.store.base import Store, Tx


class Replica:
    def __init__(self, store: Store, id: str, url: str) -> None:
        """`url` is where the other replicas reach this one."""
        self.store, self.id, self._url = store, id, url
        self.contact: liveness.Contact | None = None
        """Its own run of heartbeats."""

    def alive(self, tx: Tx) -> set[str]:
        """The ids of the replicas that count as alive, this one among them."""
        if not self.store.shared:
            return {self.id}
        return {self.id, *liveness.alive(replicas.last_beats(tx), self.contact, replicas.now(tx))}

    async def announce(self) -> None:
        """Record one heartbeat."""

        def record(tx: Tx) -> liveness.Contact:
            contact = liveness.beat(self.contact, replicas.now(tx))
            replicas.beat(tx, self.id, self._url, contact.last)
            if liveness.judges_others(contact, contact.last):
                replicas.forget_silent(tx, contact.last - 3600)
            return contact

        self.contact = await self.store.write(record)

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(liveness.BEAT_SECONDS)
            await self.announce()
