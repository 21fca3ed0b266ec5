"""How much room each user takes: logs, volumes, and blobs such as saved work and uploads."""

from collections import Counter

from sqlalchemy import func, select

from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import blobs
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.tables.storage import log_sizes, volume_sizes
from sandboxd.store.tables.threads import events, threads

_THREADS_AT_ONCE = 200
_EVENTS_AT_ONCE = 20_000
_VOLUMES = volume_sizes.join(
    sandboxes, (sandboxes.c.id == volume_sizes.c.sandbox_id) & (sandboxes.c.state != "removed") & ~sandboxes.c.released
)

LogSize = tuple[str, str, int, int]
"""A thread, its user, the last event that is counted, and the bytes up to there."""


def used(tx: Tx, user: str | None = None, *, volumes: bool = True) -> Counter[str]:
    """The stored bytes of each user, or of one."""
    found: Counter[str] = Counter()
    for source, owner, size in (
        (blobs, blobs.c.user, blobs.c.size),
        (log_sizes, log_sizes.c.user, log_sizes.c.bytes),
        *([(_VOLUMES, sandboxes.c.user, volume_sizes.c.bytes)] if volumes else []),
    ):
        query = (
            select(owner, func.sum(size).label("total"))
            .select_from(source)
            .where(owner == user if user else owner.is_not(None))
        )
        found.update({row.user: int(row.total or 0) for row in tx.execute(query.group_by(owner))})
    return found


def unmeasured_volumes(tx: Tx) -> dict[str, list[str]]:
    """Each user's sleeping sandboxes whose volume has no recorded size."""
    has_volume = (sandboxes.c.kind == "cloud", sandboxes.c.state == "asleep", sandboxes.c.used, ~sandboxes.c.released)
    unmeasured = sandboxes.c.id.not_in(select(volume_sizes.c.sandbox_id))
    found: dict[str, list[str]] = {}
    for row in tx.execute(select(sandboxes.c.user, sandboxes.c.id).where(*has_volume, unmeasured)):
        found.setdefault(row.user, []).append(row.id)
    return found


def measure_logs(tx: Tx) -> tuple[list[LogSize], bool]:
    """Measure some logs that have grown, and say whether there are more. Only their new events are read."""
    seq, size = func.coalesce(log_sizes.c.seq, 0), func.coalesce(log_sizes.c.bytes, 0)
    both = threads.outerjoin(log_sizes, log_sizes.c.thread_id == threads.c.id)
    grown = (
        select(threads.c.id, threads.c.user, threads.c.last_seq, seq, size)
        .select_from(both)
        .where(threads.c.last_seq > seq)
    )
    found, more = [], False
    for row in tx.execute(grown.limit(_THREADS_AT_ONCE)).all():
        thread_id, user, last, counted, before = list(row)
        end = min(last, counted + _EVENTS_AT_ONCE)
        new = (events.c.thread_id == thread_id, events.c.seq > counted, events.c.seq <= end)
        added = tx.execute(select(func.sum(func.length(events.c.line))).where(*new)).scalar()
        found.append((thread_id, user, end, before + int(added or 0)))
        more |= end < last
    return found, more or len(found) == _THREADS_AT_ONCE


def record_logs(tx: Tx, sizes: list[LogSize]) -> None:
    for thread_id, user, seq, size in sorted(sizes):
        if tx.execute(select(threads.c.id).where(threads.c.id == thread_id)).first():
            insert = tx.upsert(log_sizes).values(thread_id=thread_id, user=user, seq=seq, bytes=size)
            tx.execute(insert.on_conflict_do_update(index_elements=["thread_id"], set_={"seq": seq, "bytes": size}))


def record_volume(tx: Tx, sandbox_id: str, size: int) -> None:
    insert = tx.upsert(volume_sizes).values(sandbox_id=sandbox_id, bytes=size)
    tx.execute(insert.on_conflict_do_update(index_elements=["sandbox_id"], set_={"bytes": size}))


def forget_volume(tx: Tx, sandbox_id: str) -> None:
    tx.execute(volume_sizes.delete().where(volume_sizes.c.sandbox_id == sandbox_id))
