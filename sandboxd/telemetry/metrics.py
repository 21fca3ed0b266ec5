"""Prometheus metrics. Counters follow the events that this replica commits; gauges are read from the store.

A label that an agent or a sandbox can influence, such as the model, takes a bounded number of values.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from sandboxd.rules.event_types import ModelCalled
from sandboxd.rules.retries import FAILOVER
from sandboxd.rules.trees.thread import Event, Thread

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_VALUES_PER_LABEL = 100
_REMEMBERED = 10_000
_TOKENS: Final = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass(frozen=True)
class Levels:
    """The values of the gauges: the whole installation at one instant."""

    threads: Mapping[str, int]
    sandboxes: Mapping[str, int]
    oldest_queued_seconds: float
    unsent_spans: int


def _remember(times: dict[tuple[str, object], float], key: tuple[str, object], at: float) -> None:
    times[key] = at
    if len(times) > _REMEMBERED:
        del times[next(iter(times))]


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]  # They would double the counters' series.
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"sandboxd_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"sandboxd_{name}", text, labels, registry=registry)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"sandboxd_{name}_seconds", text, labels, registry=registry, buckets=_SECONDS)

        self._threads = gauge("threads", "Threads that are not archived.", "status")
        self._sandboxes = gauge("sandboxes", "Sandboxes.", "state")
        self._queue = gauge("queue_depth", "Turns that wait to start.")
        self._oldest = gauge("queue_oldest_seconds", "How long the oldest turn that never started has waited.")
        self._unsent = gauge("unsent_spans", "Ended spans that the collector has not taken yet.")
        self._turns = counter("turns", "Settled turns.", "provider", "status", "reason")
        self._calls = counter("model_calls", "Model calls.", "upstream", "outcome")
        self._tokens = counter("tokens", "Tokens. Input includes the cached ones.", "upstream", "model", "type")
        self._cost = counter("cost_usd", "Cost of model calls, in US dollars.", "upstream", "model")
        self._failovers = counter("failovers", "Moves to a pool's next entry.", "reason")
        self._start = seconds("turn_start", "From a turn's opening until its harness takes the prompt.")
        self._notice = seconds("notice", "From a child's settling until its parent's harness takes the notice.")
        self._steps = seconds("sandbox_step", "Time to start a sandbox, check out, or run set-up.", "step")
        self._call_time = seconds("model_call", "Length of model calls.", "upstream")
        self._seen: dict[str, set[str]] = {}
        self._notices: dict[tuple[str, object], float] = {}
        self._begun: dict[tuple[str, object], float] = {}
        for reason in FAILOVER:  # A series that is born at 1 shows no increase.
            self._failovers.labels(reason)

    def count(self, events: Iterable[Event], threads: Mapping[str, Thread]) -> None:
        """Take in events that were just committed."""
        for event in events:
            fields, thread = event.fields, threads[event.thread_id]
            match fields["type"]:
                case "turn.settled":
                    self._begun.pop((thread.id, event.turn), None)
                    self._turns.labels(thread.provider, fields["status"], self._label("reason", fields["reason"])).inc()
                case "model.call":
                    self._count_call(fields)
                case "failover":
                    self._failovers.labels(fields["reason"]).inc()
                case "sandbox.step":
                    self._steps.labels(fields["step"]).observe(fields["duration"])
                case "notice" if thread.is_agent:
                    _remember(self._notices, (thread.id, fields["message_id"]), event.at)
                case "message.consumed":
                    self._count_taking(event, fields["message_id"], thread)

    def _count_taking(self, event: Event, message_id: str, thread: Thread) -> None:
        turn = thread.id, event.turn
        if posted := self._notices.pop((thread.id, message_id), None):
            self._notice.observe(event.at - posted)
        opened_the_turn = event.turn == thread.turn and int(message_id) < thread.turn_seq
        if opened_the_turn and turn not in self._begun:
            _remember(self._begun, turn, event.at)
            self._start.observe(event.at - thread.turn_at)

    def _count_call(self, call: ModelCalled) -> None:
        upstream, model = self._label("upstream", call.get("upstream")), self._label("model", call["model"])
        self._calls.labels(upstream, self._label("outcome", call.get("failure") or "ok")).inc()
        if call["duration"]:
            self._call_time.labels(upstream).observe(call["duration"])
        if call["input_tokens"] or call["output_tokens"]:
            self._cost.labels(upstream, model).inc(call["cost_usd"])
            for kind in _TOKENS:
                self._tokens.labels(upstream, model, kind.removesuffix("_tokens")).inc(call[kind])

    def _label(self, label: str, value: object) -> str:
        text, seen = str(value or "")[:100].encode(errors="replace").decode(), self._seen.setdefault(label, set())
        if len(seen) < _VALUES_PER_LABEL:
            seen.add(text)
        return text if text in seen else "other"

    def render(self, levels: Levels) -> bytes:
        for status, number in levels.threads.items():
            self._threads.labels(status).set(number)
        for state, number in levels.sandboxes.items():
            self._sandboxes.labels(state).set(number)
        self._queue.set(levels.threads["queued"])
        self._oldest.set(levels.oldest_queued_seconds)
        self._unsent.set(levels.unsent_spans)
        return generate_latest(self._registry)
