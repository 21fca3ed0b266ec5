"""Removes what is old enough to go, a little in each transaction so that no other write waits long."""

from sqlalchemy import ColumnElement, exists, select

from sandboxd.store import search
from sandboxd.store.accounts import storage
from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import outbox
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.tables.storage import log_sizes
from sandboxd.store.tables.threads import events, messages, threads, turns
from sandboxd.store.work import attachments, blobs, carried, checkpoints

_EVENTS_AT_ONCE = 2000


def remove_some(tx: Tx, before: float) -> bool:
    """Remove part of a tree archived before that time, or else old removed sandboxes. False if none is left."""
    old = (threads.c.status == "archived", threads.c.created_at < before, threads.c.updated_at < before)
    root_id = tx.execute(select(threads.c.id).where(*old, threads.c.parent_id.is_(None)).limit(1)).scalar()
    if root_id is None:
        return _remove_sandboxes(tx, sandboxes.c.changed_at < before)
    return remove_some_of_tree(tx, root_id)


def remove_some_of_tree(tx: Tx, root_id: str) -> bool:
    """Delete a batch of a tree's events, or one of its threads. False once nothing is left of it."""
    # Children go first, so that what is left is always a tree.
    deepest = select(threads.c.id).where(threads.c.root_id == root_id).order_by(threads.c.depth.desc()).limit(1)
    thread_id = tx.execute(deepest).scalar()
    if thread_id is None:
        return False
    if attachments.remove_some(tx, thread_id):
        return True
    own = events.c.thread_id == thread_id
    first = tx.execute(select(events.c.seq).where(own).order_by(events.c.seq).limit(1)).scalar()
    if first is not None:
        tx.execute(events.delete().where(own, events.c.seq < first + _EVENTS_AT_ONCE))
        return True
    for table in (turns, messages, outbox, log_sizes):
        tx.execute(table.delete().where(table.c.thread_id == thread_id))
    search.forget(tx, thread_id)
    checkpoints.remove_thread(tx, thread_id)
    tx.execute(threads.delete().where(threads.c.id == thread_id))
    return True


def sandboxes_of_tree(tx: Tx, root_id: str) -> list[str]:
    query = select(threads.c.sandbox_id).where(threads.c.root_id == root_id, threads.c.sandbox_id.is_not(None))
    return list(tx.execute(query.distinct()).scalars())


def remove_sandbox_if_unused(tx: Tx, sandbox_id: str) -> bool:
    """Delete a removed sandbox's row and saved work, if no thread is left to ask for that work."""
    return _remove_sandboxes(tx, sandboxes.c.id == sandbox_id)


def _remove_sandboxes(tx: Tx, which: ColumnElement[bool]) -> bool:
    unused = ~exists().where(threads.c.sandbox_id == sandboxes.c.id)
    gone = sandboxes.select().where(sandboxes.c.state == "removed", which, unused).limit(8)
    rows = tx.execute(gone).all()
    for row in rows:
        blobs.remove(tx, row.saved, row.saved_homes, row.carry)
        storage.forget_volume(tx, row.id)
        carried.remove(tx, row.id)
        checkpoints.remove_pieces(tx, row.id)
        tx.execute(sandboxes.delete().where(sandboxes.c.id == row.id))
    return bool(rows)


def forget_spares(tx: Tx, before: float) -> None:
    """Delete the rows of removed spares that were never claimed."""
    unclaimed = (sandboxes.c.user.is_(None), sandboxes.c.state == "removed", sandboxes.c.changed_at < before)
    tx.execute(sandboxes.delete().where(*unclaimed))
