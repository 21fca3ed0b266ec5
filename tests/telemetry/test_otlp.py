"""What reaches a collector, by the standard variables."""

import asyncio
import os

import pytest

from sandboxd.errors import Problem
from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.telemetry import export_enabled
from sandboxd.telemetry.otlp import Sender
from sandboxd.telemetry.spans import build
from tests.support.collector import Collector
from tests.support.events import whole
from tests.support.server import eventually

THREAD = Thread("t", "t", "ada", "claude", "ab" * 16, 1, title="SECRET")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        yield collector


def send(log, *, content):
    events = [Event("t", seq, 5, 1, whole(type, **fields)) for seq, (type, fields) in enumerate(log, 1)]
    sender = Sender("installation", content=content)
    assert asyncio.run(sender.send(build(THREAD, events, answers={1: "SECRET"})))
    sender.close()


@pytest.mark.parametrize(
    ("variables", "enabled"),
    [
        ({}, False),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://otel.example.test"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://otel.example.test", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://otel.example.test", "OTEL_SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_export_is_on_only_when_asked_for(monkeypatch, variables, enabled):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert export_enabled() is enabled


@pytest.mark.parametrize("content", [False, True])
def test_words_leave_only_when_switched_on(collector, monkeypatch, content):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    failed = {"status": "failed", "reason": "exit", "detail": "SECRET"}
    send([("tool.finished", {"name": "Bash", "output": "SECRET"}), ("turn.settled", failed)], content=content)
    assert ["SECRET" in str(span) for span in collector.spans] == [content, content]
    assert collector.spans[1].error == ("SECRET" if content else "exit")
    assert (collector.spans[0].resource["service.name"], collector.headers["x-team"]) == ("sandboxd", "blue")


def test_grpc_takes_a_backlog_larger_than_one_message(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.serve_grpc())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "agents")
    send([("tool.finished", {"name": "Read", "output": "🙂" * 100_000})] * 100, content=True)
    assert [span.resource["service.name"] for span in collector.spans] == ["agents"] * 100


def test_nothing_that_a_sandbox_reports_can_jam_the_outbox(collector):
    odd = {"name": "\ud800", "model": ["x"], "output": "\udfff", "input_tokens": 10**30, "duration": float("nan")}
    send([("tool.finished", odd), ("model.call", odd | {"duration": 10**9})], content=True)
    assert [span.name for span in collector.spans] == ["execute_tool ?", 'chat ["x"]']


def test_an_unknown_protocol_names_the_known_ones(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(Problem, match="http/protobuf or grpc"):
        Sender("installation", content=False)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_queue_drains_into_a_collector_that_is_slower_than_the_timeout(start_server, collector, protocol):
    collector.delay, url = 0.7, collector.serve_grpc() if protocol == "grpc" else collector.url
    otlp = {"ENDPOINT": url, "PROTOCOL": protocol, "TIMEOUT": "0.5"}
    server = start_server(env={f"OTEL_EXPORTER_OTLP_{name}": value for name, value in otlp.items()})
    server.spawn(provider="external")
    eventually(lambda: collector.spans)
    eventually(lambda: "\nsandboxd_unsent_spans 0" in server.http.get(f"{server.url}/metrics").text)
