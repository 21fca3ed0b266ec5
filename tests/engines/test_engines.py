"""The whole product under gVisor and on Podman. Both also answer tests/runtimes/test_conformance.py."""

import contextlib
import json
import os
import subprocess

import docker
import pytest

from tests.support.engines import other_engine
from tests.support.server import NOTHING_AHEAD, SANDBOXD, Server, eventually, servers

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]
KERNEL = "dmesg 2> /dev/null | grep -q gVisor && echo gvisor || echo linux"


@pytest.fixture(scope="module", params=["gvisor", "podman"])
def settings(request, sandbox_image):
    with other_engine(request.param) as settings:
        yield settings


@pytest.fixture
def engine(settings):
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def start_server(tmp_path_factory, sandbox_image, settings):
    with servers(tmp_path_factory, sandbox_image, **NOTHING_AHEAD, **settings) as start:
        yield start


def everything(engine):
    return {thing.id for thing in (*engine.containers.list(all=True), *engine.volumes.list())}


def test_the_demo_passes_and_leaves_nothing(engine, settings, tmp_path):
    before = everything(engine)
    (tmp_path / "tmp").mkdir()
    env = Server(tmp_path).base_env | {"TMPDIR": str(tmp_path / "tmp")}
    options = [f"--docker-runtime={name}" for name in settings.values()]
    demo = subprocess.run([SANDBOXD, "demo", "--json", *options], env=env, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    [lead] = json.loads(demo.stdout)["tree"]["children"]
    ended = [(thread["provider"], thread["status"]) for thread in (lead, *lead["children"])]
    assert ended == [("claude", "completed"), ("codex", "completed"), ("pi", "completed")]
    assert everything(engine) == before and os.listdir(env["TMPDIR"]) == []


def test_a_turn_outlives_the_server_and_a_stop_ends_every_process(start_server, settings):
    server = start_server()
    thread = server.spawn(f"{KERNEL}; until [ -e go ]; do sleep 0.05; done; echo after")
    kernel = "gvisor" if settings else "linux"
    server.until_output(thread, kernel)
    for end in (server.kill, server.terminate):
        end()
        server.start()
        assert server.exec(thread, "echo linked")["stdout"] == "linked\n"
    server.exec(thread, "touch go")
    assert server.wait(thread)["status"] == "completed" and server.output(thread)["text"] == f"{kernel}\nafter\n"

    def sleepers():
        return server.exec(thread, "cat /proc/[0-9]*/comm 2> /dev/null | grep -cx sleep")["stdout"].strip()

    server.tell(thread, "(setsid env -i sleep 1000 &); sleep 1000")
    eventually(lambda: sleepers() == "2")
    server.stop(thread)
    assert sleepers() == "0"
    assert {check["name"]: check["status"] for check in server.get("/doctor")["items"]}["limits"] == "ok"
    server.archive(thread)
    eventually(lambda: not server.containers() and not server.volumes())


def test_a_runtime_that_the_engine_lacks_or_ignores_is_refused(start_server):
    server = start_server({"sandbox": {"docker_runtime": "absent"}})
    thread = server.run("echo ran")
    assert (thread["reason"], thread["text"]) == ("missing_runtime", "")
    assert "sandbox.docker_runtime" in thread["detail"] and not server.containers()
