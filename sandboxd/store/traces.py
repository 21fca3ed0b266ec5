"""Reads the parts of the log that spans are built from. No query here touches an `output` event."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, func, select, text

from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.store import threads as thread_queries
from sandboxd.store.base import Tx
from sandboxd.store.events import decode
from sandboxd.store.tables.threads import NOT_OUTPUT, events, threads

_TOOLS = ("tool.started", "tool.finished")
_ROWS = select(events.c.thread_id, events.c.line)


def _events(tx: Tx, query: Select[Any]) -> Iterator[Event]:
    for row in tx.execute(query):
        fields = decode(row.line)
        at = datetime.fromisoformat(fields["at"]).timestamp()
        yield Event(row.thread_id, fields["seq"], at, fields["turn"], fields)


def _typed(types: Collection[str]) -> ColumnElement[bool]:
    return and_(text(NOT_OUTPUT), events.c.type.in_(types))


def at(tx: Tx, thread_id: str, seqs: Collection[int]) -> list[Event]:
    return list(_events(tx, _ROWS.where(events.c.thread_id == thread_id, events.c.seq.in_(seqs))))


def in_turn(tx: Tx, thread: Thread, number: int, types: Collection[str], before: int, limit: int | None) -> list[Event]:
    """A turn's latest events of these types before a point."""
    settled = thread_queries.turn(tx, thread.id, number)
    first = settled.first_seq if settled else thread.turn_seq
    span = events.c.thread_id == thread.id, events.c.seq >= first, events.c.seq < before, events.c.turn == number
    return list(_events(tx, _ROWS.where(_typed(types), *span).order_by(events.c.seq.desc()).limit(limit)))


def of_subtree(tx: Tx, top: Thread, types: Collection[str], tool_calls: int) -> tuple[dict[str, list[Event]], int]:
    """Each thread's events in order, and how many tool calls there have been.

    Tool events can be many and large, so only enough for `tool_calls` are read: each thread's latest, in fair shares.
    """
    if top.parent_id:
        members = select(threads.c.id).where(thread_queries.below(top.id) | (threads.c.id == top.id))
    else:
        members = select(threads.c.id).where(threads.c.root_id == top.id)
    ours = events.c.thread_id.in_(members)
    age = func.row_number().over(partition_by=events.c.thread_id, order_by=events.c.seq.desc()).label("age")
    latest = select(events.c.thread_id, events.c.seq, age).where(ours, _typed(_TOOLS)).order_by(age)
    kept = latest.limit(2 * tool_calls).subquery()
    tools = _ROWS.join(kept, and_(kept.c.thread_id == events.c.thread_id, kept.c.seq == events.c.seq))

    found: dict[str, list[Event]] = defaultdict(list)
    for query in (_ROWS.where(ours, _typed({*types} - {*_TOOLS})), tools):
        for event in _events(tx, query):
            if event.fields["type"] == "tool.started":
                event.fields["input"] = None
            elif event.fields["type"] == "tool.finished":
                event.fields["output"] = None
            found[event.thread_id].append(event)
    for log in found.values():
        log.sort(key=lambda event: event.seq)
    return found, tx.execute(
        select(func.count()).select_from(events).where(ours, _typed(["tool.started"]))
    ).scalar_one()
