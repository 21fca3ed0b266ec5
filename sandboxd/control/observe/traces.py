"""A subtree's trace as it stands now, running spans included, arranged for a waterfall."""

import time
from collections import defaultdict
from dataclasses import dataclass

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.rules import access
from sandboxd.store import projects, threads, traces
from sandboxd.store.base import Tx
from sandboxd.telemetry.spans import TRACED_EVENTS, Span, build


@dataclass
class Placed:
    """A span with its position in the waterfall."""

    span: Span
    title: str
    detail: str | None
    depth: int
    offset: float
    duration: float
    cost_usd: float
    """Of this span and all under it, those that are left out too."""


@dataclass(frozen=True)
class Trace:
    trace_id: str
    spans: list[Placed]
    """Depth first: each span is followed by its children, earliest first."""
    omitted: int


def trace(tx: Tx, grant: ThreadGrant, limit: int) -> Trace:
    """The trace of a subtree: every spawn, turn and sandbox step, and the latest `limit` model and tool calls."""
    who, top = grant.who, grant.require("see")
    members = {thread.id: thread for thread in threads.subtree(tx, top)}
    names = projects.names(tx, [thread.project_id for thread in members.values()])
    logs, tool_calls = traces.of_subtree(tx, top, TRACED_EVENTS, limit)
    spans = [
        span for id, thread in members.items() for span in build(thread, logs[id], names.get(thread.project_id or ""))
    ]

    calls = sorted((span for span in spans if span.kind in ("model", "tool")), key=lambda span: -span.start)
    hidden = {span.span_id for span in calls[limit:]}
    omitted = tool_calls + sum(span.kind == "model" for span in calls) - len(calls[:limit])

    children: dict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        children[span.parent_span_id].append(span)
    placed: list[Placed] = []
    origin, now = min((span.start for span in spans), default=0), time.time()

    def place(span: Span, depth: int) -> float:
        duration = max((span.end or now) - span.start, 0)
        cost = float(span.attributes.get("sandboxd.cost_usd", 0))
        thread = members[span.thread_id]
        title, detail = (thread.title, span.detail) if access.reads_words(who, thread) else ("", None)
        row = Placed(span, title, detail, depth, span.start - origin, duration, cost)
        if span.span_id not in hidden:
            placed.append(row)
        row.cost_usd += sum(place(child, depth + 1) for child in children[span.span_id])
        return row.cost_usd

    for span in children[top.parent_span_id]:
        place(span, 0)
    return Trace(top.trace_id, placed, max(omitted, 0) if len(calls) >= limit else 0)
