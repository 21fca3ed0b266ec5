"""The engine lies, goes away or goes silent, and the machine under the server sleeps."""

import os
import signal
from datetime import datetime, timedelta

import pytest

from tests.faults.engine import FaultyEngine
from tests.support.server import NOTHING_AHEAD, eventually

# In the server's process: each SIGCONT ends an hour's sleep, and what takes a minute to notice takes seconds.
CLOCKS = """
import signal, time
from sandboxd.control import retention
from sandboxd.control.sandboxes import reconcile
from sandboxd.link.session import Link

reconcile.RECONCILE_SECONDS = retention.TIDY_SECONDS = 0.3
Link.__init__.__kwdefaults__["heartbeat"] = 0.6
slept, wall = [], time.time
time.time = lambda: wall() + sum(slept)
signal.signal(signal.SIGCONT, lambda *_: slept.append(3600))
"""
COUNT = "i=0; until [ -e go ]; do i=$((i+1)); echo $i; sleep 0.05; done; rm go"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = FaultyEngine(tmp_path_factory.mktemp("engine") / "sock", os.environ)
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def server(engine, start_module_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clocks")
    (folder / "sitecustomize.py").write_text(CLOCKS)
    return start_module_server({"sandbox": NOTHING_AHEAD}, {"DOCKER_HOST": engine.url, "PYTHONPATH": str(folder)})


@pytest.fixture(scope="module")
def box(server):
    return server.post("/sandboxes")["id"]


@pytest.fixture
def counter(server, box):
    """A running turn, which afterwards must end well, in the same container and with every line."""
    thread = server.spawn(COUNT, sandbox_id=box)
    server.until_output(thread, "1\n")
    (container,) = server.containers(box)
    yield thread
    assert container.exec_run(["touch", "/workspace/go"]).exit_code == 0
    assert server.wait(thread)["status"] == "completed"
    lines = server.output(thread)["text"].split()
    assert lines == [str(number + 1) for number in range(len(lines))]


def goes_on(server, thread):
    seen = server.thread(thread)["last_seq"]
    eventually(lambda: server.thread(thread)["last_seq"] > seen + 3, what="more output")
    return server.thread(thread)["status"] == "running"


@pytest.mark.parametrize("listing", ["empty", "error"])
def test_a_false_listing_removes_and_loses_nothing(server, engine, counter, listing):
    engine.lies, engine.listing = 0, listing
    eventually(lambda: engine.lies >= 3, what="a listing")
    engine.listing = None
    assert goes_on(server, counter)


def test_a_link_that_goes_silent_is_reopened(server, engine, counter):
    engine.silence_links()
    assert goes_on(server, counter)


@pytest.mark.parametrize("errors", [["500 Internal Server Error"], ["503 Unavailable"] * 4, ["403 Forbidden"]])
def test_a_dropped_attach_is_reopened_though_inspects_fail(server, engine, counter, errors):
    engine.inspect_errors = list(errors)
    engine.cut()
    eventually(lambda: not engine.inspect_errors, what="the inspects")
    assert goes_on(server, counter)


def test_a_spawn_outlasts_one_failed_inspect(server, engine):
    engine.inspect_errors = ["500 Internal Server Error"]
    assert (server.run("true")["status"], engine.inspect_errors) == ("completed", [])


def test_a_server_that_sleeps_for_an_hour_loses_nothing(server, engine, counter):
    server.process.send_signal(signal.SIGSTOP)
    engine.cut()  # A waking laptop finds its connections gone.
    server.process.send_signal(signal.SIGCONT)
    assert goes_on(server, counter)
    created, updated = (datetime.fromisoformat(server.thread(counter)[name]) for name in ("created_at", "updated_at"))
    assert updated - created > timedelta(hours=1)


def test_a_removal_that_the_engine_missed_is_made_up(server, engine):
    thread = server.run("true")
    path = f"/sandboxes/{thread['sandbox_id']}"
    server.containers(thread["sandbox_id"])[0].remove(force=True)
    eventually(lambda: server.get(path)["state"] == "asleep")
    engine.down = True
    engine.cut()
    server.archive(thread)
    assert server.volumes(thread["sandbox_id"])
    engine.down = False
    eventually(lambda: server.http.get(path).status_code == 404, what="the removal")
    assert not server.volumes(thread["sandbox_id"])
