"""Queries on threads and their turns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, TextClause, bindparam, func, or_, select, text

from sandboxd.rules.trees.thread import Message, Thread, Turn
from sandboxd.rules.users import EVERYONE
from sandboxd.store import search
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
_WITH_SCHEMA = _ACTIVE_IN_SANDBOX.where(threads.c.answer_schema.is_not(None))


@dataclass(frozen=True)
class Among:
    """Narrows a query to some threads. With no field set, it is all of them."""

    user: str | None = None
    root_id: str | None = None
    below: str | None = None
    """Only this thread's descendants."""
    delegated_to: Collection[str] | None = None
    """Of the threads that were delegated to another project, only those in these."""


def _among(among: Among) -> list[ColumnElement[bool]]:
    conditions = [threads.c.user == among.user] if among.user else []
    if among.root_id:
        conditions.append(threads.c.root_id == among.root_id)
    if among.delegated_to is not None:
        conditions.append(or_(~threads.c.delegated, threads.c.project_id.in_(list(among.delegated_to))))
    if top := among.below:
        conditions.append(or_(threads.c.parent_id == top, threads.c.id != top if top == among.root_id else below(top)))
    return conditions


def find(tx: Tx, thread_id: str) -> Thread | None:
    return next((Thread(**row) for row in tx.rows(_ONE, {"id": thread_id})), None)


def get(tx: Tx, thread_id: str) -> Thread:
    return find(tx, thread_id) or lookup(tx, thread_id, Among())


def lookup(tx: Tx, given: str, among: Among) -> Thread:
    return Thread(**by_prefix(tx, threads, "th", "thread", given, *_among(among)))


def progress(tx: Tx, thread_id: str) -> tuple[int, str, bool]:
    """The thread's `last_seq`, `status` and `done`."""
    row = tx.execute(_PROGRESS, {"id": thread_id}).first()
    return (row.last_seq, row.status, row.done) if row else (0, "archived", True)


def ancestors(tx: Tx, thread: Thread) -> list[str]:
    """The ids of the thread's ancestors, nearest first."""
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
    tx: Tx,
    among: Among,
    equal: Mapping[str, str | None],
    *,
    roots: bool,
    archived: bool,
    limit: int,
    cursor: str | None,
    terms: Collection[str] = (),
    since: float | None = None,
    until: float | None = None,
) -> Page[Thread]:
    """A page of the threads whose columns have the values that are set in `equal`, and that have all of `terms`."""
    query = threads.select().where(
        *_among(among), *(threads.c[name] == value for name, value in equal.items() if value)
    )
    if terms:
        query = query.where(search.holding(tx, terms))
    if since is not None:
        query = query.where(threads.c.created_at >= since)
    if until is not None:
        query = query.where(threads.c.created_at < until)
    if roots:
        query = query.where(threads.c.parent_id.is_(None))
    return page(tx, threads, query if archived else query.where(text(LIVE)), Thread, limit, cursor)


def not_indexed(tx: Tx, among: Among, limit: int) -> list[str]:
    return search.behind(tx, _among(among), limit)


def candidates(tx: Tx, member: Thread) -> list[Thread]:
    """The children of the best-of that this thread is one of."""
    return where(tx, threads.c.parent_id == member.parent_id, threads.c.best_of == member.best_of)


def below(thread_id: str) -> ColumnElement[bool]:
    """The condition for being a descendant of that thread."""
    found = select(threads.c.id).where(threads.c.parent_id == thread_id).cte(recursive=True)
    child = threads.alias()
    return threads.c.id.in_(select(found.union_all(select(child.c.id).where(child.c.parent_id == found.c.id))))


def with_ids(tx: Tx, ids: Collection[str], among: Among) -> list[Thread]:
    return where(tx, threads.c.id.in_(ids), *_among(among))


def with_children(tx: Tx, ids: Collection[str]) -> list[str]:
    """Those of these threads that have a child."""
    return list(tx.execute(select(threads.c.parent_id).where(threads.c.parent_id.in_(ids)).distinct()).scalars())


def keyed_root(tx: Tx, user: str, key: str) -> Thread | None:
    """The user's external root with this key, which it loses when it is archived."""
    return next(iter(where(tx, threads.c.user == user, threads.c.key == key)), None)


def unfinished_child(tx: Tx, parent_id: str, slug: str) -> Thread | None:
    alike = where(tx, threads.c.parent_id == parent_id, threads.c.slug == slug, threads.c.done.is_(False))
    return next((child for child in alike if child.status != "archived"), None)


def not_halted(tx: Tx, user: str) -> list[Thread]:
    """A user's threads that have been neither stopped nor archived."""
    return where(tx, threads.c.user == user, threads.c.status != "archived", ~threads.c.halted)


def _in_scope(scope: str) -> list[ColumnElement[bool]]:
    kind, _, name = scope.partition(":")
    return [] if scope == EVERYONE else [(threads.c.user if kind == "user" else threads.c.project_id) == name]


def live_ids(tx: Tx, scope: str) -> list[str]:
    """The ids of the threads in a quota's scope that have not been archived."""
    return list(tx.execute(select(threads.c.id).where(text(LIVE), *_in_scope(scope))).scalars())


def paused_roots(tx: Tx, scope: str) -> set[str]:
    """The trees in a quota's scope in which a pause ended a turn."""
    cut_short = where(tx, threads.c.status == "failed", threads.c.reason == "paused", *_in_scope(scope))
    return {thread.root_id for thread in cut_short}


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


def with_schema_in(tx: Tx, sandbox_id: str) -> list[Thread]:
    """The active threads of a sandbox whose answers are held to a schema."""
    return [Thread(**row) for row in tx.rows(_WITH_SCHEMA, {"id": sandbox_id})]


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
    """The roots of the trees whose timer is due, and when the next one will be."""
    timed = text("wake_at IS NOT NULL")
    due = tx.execute(select(threads.c.root_id).where(timed, threads.c.wake_at <= now).distinct()).scalars()
    return list(due), tx.execute(select(func.min(threads.c.wake_at)).where(timed, threads.c.wake_at > now)).scalar()
