import json
import os
import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.server import SANDBOXD, Server


@pytest.fixture
def env(tmp_path, sandbox_image):
    (tmp_path / "tmp").mkdir()
    return Server(tmp_path).base_env | {"TMPDIR": str(tmp_path / "tmp")}


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            self.server.spans += [s for r in batch.resource_spans for scope in r.scope_spans for s in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def leftovers(engine, sandbox_id):
    label = {"label": f"sandboxd.sandbox={sandbox_id}"}
    return engine.containers.list(all=True, filters=label) + engine.volumes.list(filters=label)


def test_the_demo(env, collector, docker_client):
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    demo = subprocess.run([SANDBOXD, "demo", "--json"], env=env, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "The model is scripted" in demo.stderr
    result = json.loads(demo.stdout)
    [lead] = result["tree"]["children"]
    threads = [lead, *lead["children"]]
    assert [thread["provider"] for thread in (result["tree"], *threads)] == ["external", "claude", "codex", "pi"]
    assert {(thread["status"], thread["sandbox_id"]) for thread in threads} == {("completed", lead["sandbox_id"])}
    assert all(thread["usage"]["cost_usd"] > 0 for thread in threads)
    assert {span.span_id.hex() for span in collector.spans} == {span["span_id"] for span in result["trace"]["spans"]}

    assert not leftovers(docker_client, lead["sandbox_id"])
    assert os.listdir(env["TMPDIR"]) == []


def test_an_interrupted_demo_cleans_up(env, docker_client):
    with subprocess.Popen([SANDBOXD, "demo"], env=env, stdout=subprocess.PIPE, text=True) as demo:
        assert any("turn 1 started" in line for line in demo.stdout)
        [log] = Path(env["TMPDIR"]).glob("*/server.log")
        sandbox_id = re.search(r'"sandbox_id": "(.*?)"', log.read_text())[1]
        assert leftovers(docker_client, sandbox_id)
        demo.send_signal(signal.SIGTERM)
        demo.stdout.read()
    assert not leftovers(docker_client, sandbox_id)
    assert os.listdir(env["TMPDIR"]) == []


def test_without_an_engine(env, tmp_path):
    env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    demo = subprocess.run([SANDBOXD, "demo"], env=env, capture_output=True, text=True)
    assert (demo.returncode != 0, "Docker" in demo.stderr, "Traceback" in demo.stderr) == (True, True, False)
