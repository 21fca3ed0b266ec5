"""Queries on attachments. Each one's content is the blob of the same id."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Row, bindparam, select

from sandboxd.rules.event_types import Attachment
from sandboxd.store.base import Tx
from sandboxd.store.tables.attachments import attachments
from sandboxd.store.work import blobs

_OF_THREAD = (
    select(attachments.c.id, attachments.c.name, attachments.c.media_type, attachments.c.size)
    .where(attachments.c.thread_id == bindparam("thread"))
    .order_by(attachments.c.seq, attachments.c.name, attachments.c.id)
)
_OF_MESSAGES = _OF_THREAD.where(~attachments.c.from_tool)
_ONE = _OF_THREAD.where(attachments.c.id == bindparam("id"))
_REMOVED_AT_ONCE = 20


def add(tx: Tx, thread_id: str, seq: int, files: Iterable[Attachment], *, from_tool: bool = False) -> None:
    if rows := [{**file, "thread_id": thread_id, "seq": seq, "from_tool": from_tool} for file in files]:
        tx.execute(attachments.insert(), rows)


def share(tx: Tx, origin_id: str, fork_id: str, last_seq: int) -> None:
    """Give a fork the files of its origin's messages up to that event."""
    rows = tx.execute(_OF_MESSAGES.where(attachments.c.seq <= last_seq), {"thread": origin_id}).all()
    still_there = blobs.lock(tx, [row.id for row in rows])
    add(tx, fork_id, 0, (_attachment(row) for row in rows if row.id in still_there))


def _attachment(row: Row[Any]) -> Attachment:
    return Attachment(id=row.id, name=row.name, media_type=row.media_type, size=row.size)


def of_thread(tx: Tx, thread_id: str, *, from_tools: bool) -> list[Attachment]:
    """Those of a thread's messages, and with `from_tools` its tools' images too. The oldest is first."""
    rows = tx.execute(_OF_THREAD if from_tools else _OF_MESSAGES, {"thread": thread_id})
    return [_attachment(row) for row in rows]


def find(tx: Tx, thread_id: str, attachment_id: str) -> Attachment | None:
    row = tx.execute(_ONE, {"thread": thread_id, "id": attachment_id}).first()
    return _attachment(row) if row else None


def remove_some(tx: Tx, thread_id: str) -> bool:
    """Delete a batch of a thread's attachments. False if it has none."""
    some = select(attachments.c.id).where(attachments.c.thread_id == thread_id).limit(_REMOVED_AT_ONCE)
    if ids := list(tx.execute(some).scalars()):
        blobs.lock(tx, ids)  # Or two threads that go at once would each leave the content to the other.
        tx.execute(attachments.delete().where(attachments.c.thread_id == thread_id, attachments.c.id.in_(ids)))
        shared = tx.execute(select(attachments.c.id).where(attachments.c.id.in_(ids))).scalars()
        blobs.remove(tx, *{*ids} - {*shared})
    return bool(ids)
