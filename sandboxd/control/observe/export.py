"""Exports spans by following the outbox, so that a slow or dead collector delays no thread and loses no span."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from sandboxd.config.telemetry import TelemetryConfig
from sandboxd.control.observe import outbox_leases
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import hub, outbox, projects, threads, traces
from sandboxd.store.base import Store, Tx
from sandboxd.tasks import background
from sandboxd.telemetry import SPAN_EVENTS
from sandboxd.telemetry.spans import Span, build

CONSUMER = "otlp"

_BATCH = 256
_GATHER_SECONDS = 0.25
_CLOSING_SECONDS = 3
_LONGEST_PAUSE = 30
_PARALLEL_TOOLS = 64

log = logging.getLogger(__name__)


class Exporter:
    """Sends finished spans to the OTLP collector.

    Make it before the first write: from then on the store keeps an outbox row for each span's end.
    """

    def __init__(self, store: Store, config: TelemetryConfig, installation: str) -> None:
        from sandboxd.telemetry.otlp import Sender

        self._store = store
        self._content = config.content
        self._sender = Sender(installation, content=config.content)
        self._batch, self._pause, self._closing = _BATCH, 0.0, False
        for type in SPAN_EVENTS:
            store.routes.setdefault(type, []).append(CONSUMER)

    async def run(self) -> None:
        """Export until cancelled. It then takes a moment to send what is left; the rest waits for the next start."""
        with closing(self._sender):
            async with background(self._follow()) as following:
                try:
                    await asyncio.shield(following)
                finally:
                    self._closing = True
                    self._store.hub.publish([hub.OUTBOX])
                    await asyncio.wait([following], timeout=0 if self._pause else _CLOSING_SECONDS)

    async def _follow(self) -> None:
        with self._store.hub.watch(hub.OUTBOX) as watch:
            while True:
                try:
                    due = await self._store.read(outbox.next_due, CONSUMER)
                    if due is None or due > time.time():
                        if self._closing:
                            return
                        await watch.wait(due and due - time.time())
                        await asyncio.sleep(0 if self._closing else _GATHER_SECONDS)
                        continue
                    sent = await self._export_batch()
                except Exception:
                    log.exception("cannot export spans; they are kept")
                    sent = False
                # Smaller batches get past a collector's size limit, and past a span that it will never take.
                self._batch = min(2 * self._batch, _BATCH) if sent else max(self._batch // 2, 1)
                self._pause = 0 if sent else min(2 * self._pause or 1, _LONGEST_PAUSE)
                await asyncio.sleep(self._pause)

    async def _export_batch(self) -> bool:
        # A lease only keeps other replicas off. Without any, it would just delay the resend after a crash.
        lease = outbox_leases.LEASE_SECONDS * self._store.shared
        rows = await self._store.write(outbox.lease, CONSUMER, self._batch, lease)
        ids = [row.id for row in rows]
        async with outbox_leases.renewed(self._store, ids, lease):
            spans = await self._store.read(_ended_spans, rows, self._content)
            taken = await self._sender.send(spans)
        if taken:
            await self._store.write(outbox.finish, ids)
            return True
        log.warning("the collector did not take %d spans; they are kept and sent again", len(spans))
        await self._store.write(outbox.postpone, ids, 0)
        return False


def _ended_spans(tx: Tx, rows: Sequence[outbox.Leased], content: bool) -> list[Span]:
    seqs: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        seqs[row.thread_id].add(row.seq)
    members = [thread for thread_id in seqs if (thread := threads.find(tx, thread_id))]
    names = projects.names(tx, [thread.project_id for thread in members])
    return [
        span
        for thread in members
        for span in _spans_ended_by(tx, thread, names.get(thread.project_id or ""), seqs[thread.id], content)
    ]


def _spans_ended_by(tx: Tx, thread: Thread, project: str | None, seqs: set[int], content: bool) -> list[Span]:
    """Build the spans that these events end.

    It reads only as much of the log as they depend on: a whole turn once, when it settles.
    """
    ending = traces.at(tx, thread.id, seqs)
    window = list(ending)
    answers: dict[int, str | None] = {}
    for number in {event.turn for event in ending}:
        last = {event.type: event.seq for event in sorted(ending, key=lambda e: e.seq) if event.turn == number}
        if "turn.settled" in last:
            types = ["turn.queued", "turn.started", "tool.started", "tool.finished"]
            window += traces.in_turn(tx, thread, number, types, last["turn.settled"], None)
            if content:
                taken = traces.in_turn(tx, thread, number, ["message.consumed"], last["turn.settled"], 100)
                ids = [event.fields["message_id"] for event in taken if event.fields["type"] == "message.consumed"]
                window += taken + traces.at(tx, thread.id, [int(id) for id in ids])
                turn = threads.turn(tx, thread.id, number)
                answers[number] = turn.answer if turn else None
        elif "tool.finished" in last:
            window += traces.in_turn(tx, thread, number, ["turn.settled"], last["tool.finished"], 1)
            if content:
                lookback = len(ending) + _PARALLEL_TOOLS
                window += traces.in_turn(tx, thread, number, ["tool.started"], last["tool.finished"], lookback)
    events = [event for _, event in sorted({event.seq: event for event in window}.items())]
    return [span for span in build(thread, events, project, answers if content else None) if span.ended_by in seqs]
