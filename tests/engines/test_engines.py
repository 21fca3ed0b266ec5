"""The whole product under gVisor and on Podman. Both also answer tests/runtimes/test_conformance.py."""

import contextlib
import json
import os
import subprocess

import docker
import pytest

from tests.environments.rig import Project
from tests.support.engines import other_engine
from tests.support.server import NOTHING_AHEAD, SANDBOXD, Server, eventually, servers
from tests.workspaces.rig import inside

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]
KERNEL = "dmesg 2> /dev/null | grep -q gVisor && echo gvisor || echo linux"


@pytest.fixture(scope="module", params=["gvisor", "podman"])
def settings(request, sandbox_image, bare_image):
    with other_engine(request.param, bare_image) as settings:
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


@pytest.mark.parametrize("bare", [False, True])
def test_sandboxes_are_private_clones_of_one_set_up_in_any_image(start_server, bare_image, tmp_path, bare):
    server = start_server()
    mark = "head -c 16 /dev/urandom | base64 >> ~/runs"
    shop = Project(server, tmp_path, f"{mark}; mkdir -p installed/lib; echo base > installed/lib/a")
    if bare:
        server.call("PATCH", f"/projects/{shop.name}", json={"image": bare_image})
    threads = [shop.run("cat ~/runs") for _ in range(2)]
    assert len({thread["text"] for thread in threads}) == 1
    for number, thread in enumerate(threads):
        assert inside(server, thread, "cat installed/lib/a") == "base"
        inside(server, thread, f"echo {number} | tee installed/lib/a /var/tmp/mine; mv installed/lib installed/moved")
    assert any(volume.name.endswith(f"{threads[-1]['sandbox_id']}.changes") for volume in server.volumes())

    server.kill()
    server.containers(threads[1]["sandbox_id"])[0].remove(force=True)
    server.start()
    for number, thread in enumerate(threads):
        assert inside(server, thread, "cat installed/moved/a /var/tmp/mine").split() == [str(number)] * 2
        server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)
    assert not server.containers() and [".en-" in volume.name for volume in server.volumes()] == [True]


def test_a_service_keeps_its_data_on_podman_and_is_refused_under_gvisor(
    start_server, settings, sandbox_image, tmp_path
):
    server = start_server()
    serve = ["sh", "-c", "echo run >> /data/runs; exec python3 -um http.server 8100 --directory /data"]
    files = {"image": sandbox_image, "command": serve, "ports": [8100], "data": ["/data"]}
    shop = Project(server, tmp_path, None)
    server.call("PATCH", f"/projects/{shop.name}", json={"services": {"files": files}})
    if settings:
        refusal = server.run("true", project=shop.name)
        assert "services cannot run under the Docker runtime runsc" in refusal["detail"]
        return
    thread = shop.run(fetch := "curl -fsS http://files:8100/runs")
    assert thread["text"] == "run\n"
    assert "GET /runs" in server.get(f"/sandboxes/{thread['sandbox_id']}/services/files/logs")["text"]
    [own] = [each for each in server.containers() if "sandboxd.service" not in each.labels]
    own.kill()
    eventually(lambda: server.get(f"/sandboxes/{thread['sandbox_id']}")["state"] == "asleep")
    assert inside(server, thread, fetch).split() == ["run", "run"]
    server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)
    assert not server.containers() and not server.volumes()
