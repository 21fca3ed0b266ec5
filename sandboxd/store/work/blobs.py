"""Large values, such as saved work, kept in parts so that memory stays flat and every replica can read them."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Self

from sqlalchemy import select

from sandboxd.errors import NotFound, Problem, TooLarge
from sandboxd.rules.ids import new_id
from sandboxd.store.base import Store, Tx
from sandboxd.store.tables.housekeeping import blob_parts, blobs
from sandboxd.store.tables.storage import snapshot_bases

_PART = 2**20
_STALLED_SECONDS = 600
_UNCLAIMED_SECONDS = 24 * 3600
_PARTS_PER_ADMISSION = 8


class Writer:
    """Writes a new blob, which is removed if the `async with` block fails.

    It expires unless something then calls `keep`, so a crash leaves nothing for long.
    """

    def __init__(
        self, store: Store, user: str | None, limit: int | None = None, admit: Callable[[Tx], None] | None = None
    ) -> None:
        """`admit` is asked now and then, and at the end. It refuses by raising."""
        self.id = new_id("bl")
        self.size = 0
        self._store, self._user, self._limit, self._admit = store, user, limit, admit
        self._buffer = bytearray()
        self._parts = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            await discard(self._store, self.id, self._user)

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        if self._limit is not None and self.size > self._limit:
            raise TooLarge("too_large", f"the work is larger than {self._limit} bytes (limits.upload)")
        self._buffer += data
        if len(self._buffer) >= _PART:
            await self._flush(last=False)

    async def finish(self) -> str:
        await self._flush(last=True)
        return self.id

    async def _flush(self, *, last: bool) -> None:
        data, self._buffer = bytes(self._buffer), bytearray()
        await self._store.require_room(len(data))
        await self._store.write(self._add_part, self._parts, data, last)
        self._parts += 1

    def _add_part(self, tx: Tx, number: int, data: bytes, last: bool) -> None:
        fields = {"size": self.size, "expires_at": time.time() + (_UNCLAIMED_SECONDS if last else _STALLED_SECONDS)}
        if number == 0:
            tx.execute(blobs.insert(), {"id": self.id, "user": self._user, **fields})
        elif not tx.execute(blobs.update().where(blobs.c.id == self.id).values(fields)).rowcount:
            raise NotFound("unknown_upload", f"nothing more arrived for {_STALLED_SECONDS} seconds; send it again")
        if self._admit and (last or number % _PARTS_PER_ADMISSION == 0):
            self._admit(tx)
        tx.execute(blob_parts.insert(), {"blob_id": self.id, "number": number, "data": data})


def put(tx: Tx, user: str, content: bytes) -> str:
    """Write a small blob in one go. It is claimed from the start, so its writer must remove it."""
    blob_id = new_id("bl")
    tx.execute(blobs.insert(), {"id": blob_id, "user": user, "size": len(content)})
    for number, start in enumerate(range(0, len(content), _PART)):
        tx.execute(blob_parts.insert(), {"blob_id": blob_id, "number": number, "data": content[start : start + _PART]})
    return blob_id


async def read(store: Store, blob_id: str) -> AsyncIterator[bytes]:
    def part(tx: Tx, number: int) -> bytes | None:
        query = select(blob_parts.c.data).where(blob_parts.c.blob_id == blob_id, blob_parts.c.number == number)
        return tx.execute(query).scalar()

    number = 0
    while (data := await store.read(part, number)) is not None:
        if data:
            yield data
        number += 1


def size_of(tx: Tx, blob_id: str) -> int:
    return tx.execute(select(blobs.c.size).where(blobs.c.id == blob_id)).scalar() or 0


def lock(tx: Tx, blob_ids: list[str]) -> set[str]:
    """Keep these blobs from being removed until the commit. Returns those that exist."""
    return set(
        tx.execute(select(blobs.c.id).where(blobs.c.id.in_(blob_ids)).order_by(blobs.c.id).with_for_update()).scalars()
    )


def keep(tx: Tx, blob_id: str, user: str | None) -> None:
    """Claim one of the user's blobs, so that it does not expire. Whoever claims a blob must remove it."""
    unclaimed = (blobs.c.id == blob_id, blobs.c.user == user, blobs.c.expires_at.is_not(None))
    if not tx.execute(blobs.update().where(*unclaimed).values(expires_at=None)).rowcount:
        raise NotFound("unknown_upload", f"there is no unused upload {blob_id}; upload the work again")


async def discard(store: Store, blob_id: str, user: str | None) -> None:
    """Remove one of the user's blobs, unless it has been claimed, and give its room back."""

    def drop(tx: Tx) -> None:
        unclaimed = select(blobs.c.id).where(blobs.c.id == blob_id, blobs.c.user == user, blobs.c.expires_at > 0)
        remove(tx, tx.execute(unclaimed.with_for_update()).scalar())

    with suppress(Problem):  # It expires all the same.
        await store.write(drop)
        await store.shrink()


def remove(tx: Tx, *blob_ids: str | None) -> None:
    if known := [blob_id for blob_id in blob_ids if blob_id]:
        tx.execute(blobs.delete().where(blobs.c.id.in_(known)))
        tx.execute(blob_parts.delete().where(blob_parts.c.blob_id.in_(known)))
        tx.execute(snapshot_bases.delete().where(snapshot_bases.c.blob_id.in_(known)))


def remove_expired(tx: Tx, now: float) -> None:
    expired = select(blobs.c.id).where(blobs.c.expires_at < now).limit(100)
    remove(tx, *tx.execute(expired.with_for_update(skip_locked=True)).scalars())
