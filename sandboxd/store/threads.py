"""Queries on threads and their turns."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, TextClause, bindparam, func, select, text

from sandboxd.rules.trees.thread import Message, Thread, Turn
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page, by_prefix, page
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.tables.threads import ACTIVE, LIVE, messages, threads, turns

_ONE = threads.select().where(threads.c.id == bindparam("id"))
_PARENT = select(threads.c.parent_id).where(threads.c.id == bindparam("id"))
_PROGRESS = select(threads.c.last_seq, threads.c.status, threads.c.done).where(threads.c.id == bindparam("id"))
_TURN = turns.select().where(turns.c.thread_id == bindparam("id"), turns.c.number == bindparam("number"))
_IN_SANDBOX = (threads.c.sandbox_id == bindparam("id"), text(LIVE))
_ACTIVE_IN_SANDBOX = threads.select().where(*_IN_SANDBOX, text(ACTIVE))


def find(tx: Tx, thread_id: str) -> Thread | None:
    row = tx.execute(_ONE, {"id": thread_id}).mappings().first()
    return Thread(**row) if row else None


def get(tx: Tx, thread_id: str) -> Thread:
    return find(tx, thread_id) or lookup(tx, thread_id)


def lookup(tx: Tx, given: str, *visible: ColumnElement[bool]) -> Thread:
    return Thread(**by_prefix(tx, threads, "th", "thread", given, *visible))


def progress(tx: Tx, thread_id: str) -> tuple[int, str, bool]:
    """The thread's `last_seq`, `status` and `done`."""
    row = tx.execute(_PROGRESS, {"id": thread_id}).first()
    return (row.last_seq, row.status, row.done) if row else (0, "archived", True)


def ancestors(tx: Tx, thread: Thread) -> list[str]:
    """Ids, nearest first."""
    found = [thread.parent_id] if thread.parent_id else []
    while found and found[-1] != thread.root_id:
        found.append(tx.execute(_PARENT, {"id": found[-1]}).scalar_one())
    return found


def where(tx: Tx, *conditions: ColumnElement[bool] | TextClause) -> list[Thread]:
    query = threads.select().where(*conditions).order_by(threads.c.created_at)
    return [Thread(**row) for row in tx.execute(query).mappings()]


def subtree(tx: Tx, top: Thread, *, archived: bool = True) -> list[Thread]:
    """The thread and its descendants, oldest first, and so each after its parent."""
    query = threads.select().where(threads.c.root_id == top.root_id)
    rows = tx.execute(query if archived else query.where(text(LIVE))).mappings()
    found = {top.id: top}
    for row in sorted(rows, key=lambda row: row["depth"]):
        if row["id"] == top.id or row["parent_id"] in found:
            found[row["id"]] = Thread(**row)
    return sorted(found.values(), key=lambda thread: (thread.id != top.id, thread.created_at))


def listing(
    tx: Tx, conditions: Collection[ColumnElement[bool]], archived: bool, limit: int, cursor: str | None
) -> Page[Thread]:
    query = threads.select().where(*conditions)
    return page(tx, threads, query if archived else query.where(text(LIVE)), Thread, limit, cursor)


def below(thread_id: str) -> ColumnElement[bool]:
    """The condition for being a descendant of that thread."""
    found = select(threads.c.id).where(threads.c.parent_id == thread_id).cte(recursive=True)
    child = threads.alias()
    return threads.c.id.in_(select(found.union_all(select(child.c.id).where(child.c.parent_id == found.c.id))))


def turn(tx: Tx, thread_id: str, number: int) -> Turn | None:
    row = tx.execute(_TURN, {"id": thread_id, "number": number}).mappings().first()
    return Turn(**row) if row else None


def turns_before(tx: Tx, thread_id: str, before: int | None, limit: int) -> list[Turn]:
    query = turns.select().where(turns.c.thread_id == thread_id).order_by(turns.c.number.desc()).limit(limit)
    return [Turn(**row) for row in tx.execute(query.where(turns.c.number < before) if before else query).mappings()]


def open_messages(tx: Tx, thread_id: str, *kinds: str, limit: int = 100) -> list[Message]:
    query = messages.select().where(messages.c.thread_id == thread_id).order_by(messages.c.seq).limit(limit)
    return [
        Message(**row) for row in tx.execute(query.where(messages.c.kind.in_(kinds)) if kinds else query).mappings()
    ]


def active_in(tx: Tx, sandbox_id: str) -> list[Thread]:
    """The queued and running threads of a sandbox."""
    return [Thread(**row) for row in tx.execute(_ACTIVE_IN_SANDBOX, {"id": sandbox_id}).mappings()]


def live_tree(tx: Tx, root_id: str) -> list[Thread]:
    return where(tx, threads.c.root_id == root_id, text(LIVE))


def depths_in_line(tx: Tx) -> dict[str, int]:
    """For each sandbox that waits to start, the depth of the deepest thread that waits for it."""
    waiting = threads.c.sandbox_id.in_(select(sandboxes.c.id).where(sandboxes.c.state == "pending"))
    query = select(threads.c.sandbox_id, func.max(threads.c.depth).label("depth"))
    grouped = query.where(waiting, text(LIVE), text(ACTIVE)).group_by(threads.c.sandbox_id)
    return {row.sandbox_id: row.depth for row in tx.execute(grouped)}


def live_in(tx: Tx, sandbox_id: str) -> list[Thread]:
    return [Thread(**row) for row in tx.execute(threads.select().where(*_IN_SANDBOX), {"id": sandbox_id}).mappings()]


def due_roots(tx: Tx, now: float) -> tuple[list[str], float | None]:
    """The trees that time has changed, and when the next one will be."""
    timed = text("wake_at IS NOT NULL")
    due = tx.execute(select(threads.c.root_id).where(timed, threads.c.wake_at <= now).distinct()).scalars()
    return list(due), tx.execute(select(func.min(threads.c.wake_at)).where(timed, threads.c.wake_at > now)).scalar()
