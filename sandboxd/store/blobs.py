"""Large values, such as saved work, kept in parts so that memory stays flat and every replica can read them."""

import time
from collections.abc import AsyncIterator

from sqlalchemy import select

from sandboxd.errors import NotFound, TooLarge
from sandboxd.model.ids import new_id
from sandboxd.store.base import Store, Tx
from sandboxd.store.tables.housekeeping import blob_parts, blobs

_PART = 2**20
_UNCLAIMED_SECONDS = 24 * 3600


class Writer:
    """Writes a new blob. It expires unless something then calls `keep`, so a crash leaves nothing for long."""

    def __init__(self, store: Store, user: str | None, limit: int) -> None:
        self.id = new_id("bl")
        self.size = 0
        self._store, self._user, self._limit = store, user, limit
        self._buffer = bytearray()
        self._parts = 0

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self._limit:
            await self._store.write(remove, self.id)
            raise TooLarge("too_large", f"the work is larger than {self._limit} bytes (limits.upload)")
        self._buffer += data
        if len(self._buffer) >= _PART:
            await self._flush()

    async def finish(self) -> str:
        await self._flush()
        return self.id

    async def _flush(self) -> None:
        data, self._buffer = bytes(self._buffer), bytearray()
        await self._store.write(self._add_part, self._parts, data)
        self._parts += 1

    def _add_part(self, tx: Tx, number: int, data: bytes) -> None:
        if number == 0:
            tx.execute(
                blobs.insert(), {"id": self.id, "user": self._user, "expires_at": time.time() + _UNCLAIMED_SECONDS}
            )
        tx.execute(blob_parts.insert(), {"blob_id": self.id, "number": number, "data": data})


async def read(store: Store, blob_id: str) -> AsyncIterator[bytes]:
    def part(tx: Tx, number: int) -> bytes | None:
        query = select(blob_parts.c.data).where(blob_parts.c.blob_id == blob_id, blob_parts.c.number == number)
        return tx.execute(query).scalar()

    number = 0
    while (data := await store.read(part, number)) is not None:
        if data:
            yield data
        number += 1


def keep(tx: Tx, blob_id: str, user: str | None) -> None:
    """Claim one of the user's blobs. Each has one keeper, who removes it."""
    unclaimed = (blobs.c.id == blob_id, blobs.c.user == user, blobs.c.expires_at.is_not(None))
    if not tx.execute(blobs.update().where(*unclaimed).values(expires_at=None)).rowcount:
        raise NotFound("unknown_upload", f"there is no unused upload {blob_id}; upload the work again")


def remove(tx: Tx, *blob_ids: str | None) -> None:
    if known := [blob_id for blob_id in blob_ids if blob_id]:
        tx.execute(blob_parts.delete().where(blob_parts.c.blob_id.in_(known)))
        tx.execute(blobs.delete().where(blobs.c.id.in_(known)))


def remove_expired(tx: Tx, now: float) -> None:
    remove(tx, *tx.execute(select(blobs.c.id).where(blobs.c.expires_at < now).limit(100)).scalars())
