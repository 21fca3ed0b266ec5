"""The log. An event is stored as the line that clients get, so a stream decodes nothing."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, func, select, text

from sandboxd.rules.event_types import LogEvent
from sandboxd.rules.ids import timestamp
from sandboxd.rules.trees.thread import Event
from sandboxd.store import hub, search
from sandboxd.store.base import Tx
from sandboxd.store.tables.housekeeping import outbox
from sandboxd.store.tables.threads import NOT_OUTPUT, events

PAGE_BYTES = 2 * 2**20
END = 2**62
BREAK = "\n\n"

_RANGE = select(events.c.seq, events.c.type, events.c.line).where(
    events.c.thread_id == bindparam("thread"), events.c.seq > bindparam("after"), events.c.seq < bindparam("before")
)
_FORWARDS = _RANGE.order_by(events.c.seq).limit(bindparam("limit"))
_BACKWARDS = _RANGE.order_by(events.c.seq.desc()).limit(bindparam("limit"))
_INSERT = events.insert()
_THEN_INDEXED = ("thread.created", "message", "turn.settled")


class Line(NamedTuple):
    seq: int
    type: str
    json: str

    def event(self) -> LogEvent:
        return decode(self.json)


def decode(line: str) -> LogEvent:
    """Parse a stored event. It was checked when it was written, and is not checked again."""
    event: LogEvent = json.loads(line)
    return event


def append(tx: Tx, new: Sequence[Event]) -> None:
    if not new:
        return
    rows = [{"thread_id": e.thread_id, "seq": e.seq, "type": e.type, "turn": e.turn, "line": _line(e)} for e in new]
    tx.execute(_INSERT, rows)
    tx.publish(*{hub.log_of(event.thread_id) for event in new})
    if to_index := {event.thread_id: event.seq for event in new if event.type in _THEN_INDEXED}:
        search.mark_unindexed(tx, to_index)
    exports = [
        {"consumer": consumer, "thread_id": event.thread_id, "seq": event.seq, "attempts": 0, "due_at": event.at}
        for event in new
        for consumer in tx.routes.get(event.type, ())
    ]
    if exports:
        tx.execute(outbox.insert(), exports)
        tx.publish(hub.OUTBOX)


def _line(event: Event) -> str:
    head = {"seq": event.seq, "type": event.type, "at": timestamp(event.at), "turn": event.turn}
    return json.dumps({**head, **event.fields, **head}, separators=(",", ":"), allow_nan=False)


def _page(tx: Tx, query: Select[Any], thread_id: str, after: int, before: int, limit: int) -> list[Line]:
    found: list[Line] = []
    size = 0
    params = {"thread": thread_id, "after": after, "before": before, "limit": limit}
    # SQLite hands rows over one by one; PostgreSQL needs a cursor not to send the whole range at once.
    options = {"yield_per": 64} if tx.connection.dialect.name != "sqlite" else {}
    with tx.connection.execute(query, params, execution_options=options) as rows:
        for row in rows:
            found.append(Line._make(row))
            size += len(row.line)
            if size >= PAGE_BYTES:
                break
    return found


def lines(tx: Tx, thread_id: str, after: int, before: int = END, limit: int = 1000) -> list[Line]:
    """The next events, up to `limit` and about PAGE_BYTES."""
    return _page(tx, _FORWARDS, thread_id, after, before, limit)


def lines_before(tx: Tx, thread_id: str, before: int, limit: int) -> list[Line]:
    return _page(tx, _BACKWARDS, thread_id, 0, before, limit)[::-1]


def read(tx: Tx, thread_id: str, after: int = 0, before: int = END, step: int = 1000) -> Iterator[LogEvent]:
    while found := lines(tx, thread_id, after, before, step):
        yield from (line.event() for line in found)
        after = found[-1].seq


def at(tx: Tx, thread_id: str, seqs: Collection[int]) -> dict[int, LogEvent]:
    query = select(events.c.seq, events.c.line).where(events.c.thread_id == thread_id, events.c.seq.in_(seqs))
    return {row.seq: decode(row.line) for row in tx.execute(query)}


def size(tx: Tx, thread_id: str, seqs: Collection[int]) -> int:
    """The bytes of these events, as JSON."""
    query = select(func.sum(func.length(events.c.line))).where(events.c.thread_id == thread_id, events.c.seq.in_(seqs))
    return int(tx.execute(query).scalar() or 0)


def of_types(tx: Tx, thread_id: str, types: Collection[str], after: int = 0, before: int = END) -> list[LogEvent]:
    """Events of any types but `output`, without reading past the others."""
    query = _RANGE.where(text(NOT_OUTPUT), events.c.type.in_(types))
    rows = tx.execute(query, {"thread": thread_id, "after": after, "before": before})
    return [decode(row.line) for row in sorted(rows, key=lambda row: row.seq)]


def words(found: Iterable[LogEvent], turn: int, last: str = BREAK) -> Iterator[str]:
    """The pieces of what a turn wrote. `last` is the piece before these events."""
    for event in found:
        if event["type"] == "output" and event["turn"] == turn and event["stream"] in ("stdout", "stderr", "assistant"):
            yield (last := event["text"])
        elif event["type"] == "log.cut":
            yield (last := f"\n[sandboxd: {event['message']}]\n")
        elif event["type"] == "tool.started" and last != BREAK:
            yield (last := BREAK)


def written(tx: Tx, thread_id: str, turn: int, after: int, before: int = END, limit: int | None = None) -> str:
    """What a turn wrote, or its first `limit` characters."""
    parts: list[str] = []
    size = 0
    for piece in words(read(tx, thread_id, after, before, step=64 if limit else 1000), turn):
        parts.append(piece)
        size += len(piece)
        if limit and size >= limit:
            break
    return "".join(parts)[:limit]
