"""Variables, the start command and services, in real sandboxes on Docker."""

import json

import pytest

from sandboxd.client import Client
from sandboxd.errors import Problem
from tests.services import rig
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD, eventually
from tests.workspaces.rig import inside


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    config = {"upstreams": upstreams(session_model), "egress": rig.EGRESS, "sandbox": NOTHING_AHEAD}
    return start_module_server(config, KEY_ENV)


def project(server, tmp_path, **settings):
    return server.post("/projects", repo=rig.repository(tmp_path / tmp_path.name), **settings)["name"]


def until_asleep(server, sandbox_id):
    eventually(lambda: server.get(f"/sandboxes/{sandbox_id}")["state"] == "asleep")
    assert not server.containers(sandbox_id)


def own_container(server, sandbox_id, service=None):
    (found,) = [one for one in server.containers(sandbox_id) if one.labels.get("sandboxd.service") == service]
    return found


def test_an_application_with_postgresql_passes_its_tests_and_keeps_its_data(server, docker_client, tmp_path, model):
    thread = rig.shop_passes_its_tests(server, tmp_path, rig.postgres_image(docker_client))
    sandbox = Client(server.url, server.token).sandbox(thread["sandbox_id"])
    assert server.get("/projects/shop/environment")["state"] == "ready"
    assert any("db:5432" in request.system for request in model.requests)
    assert [(one.name, one.state, one.ports) for one in sandbox.services()] == [("db", "running", [5432])]

    database = own_container(server, sandbox.id, "db").attrs
    confinement = database["HostConfig"]
    assert (database["Config"]["User"], confinement["CapDrop"], confinement["Memory"]) == ("1000:1000", ["ALL"], 2**30)
    assert confinement["NetworkMode"] == f"container:{own_container(server, sandbox.id).id}"
    assert {mount["Name"] for mount in database["Mounts"]} < {volume.name for volume in server.volumes(sandbox.id)}
    assert not [variable for variable in database["Config"]["Env"] if "SANDBOXD" in variable or "CI=" in variable]

    inside(server, thread, rig.PLACE_ORDER)
    own_container(server, sandbox.id).kill()
    until_asleep(server, sandbox.id)
    assert sandbox.services()[0].state == "off"
    with pytest.raises(Problem, match="only while it is awake"):
        sandbox.logs("db")
    inside(server, thread, "true")
    assert server.cli("sandbox", "logs", thread["id"], "start").stdout == "migrated, with 1 orders\n"
    assert "it has db, start" in server.cli("sandbox", "logs", thread["id"], "cache").stderr

    sandbox.delete(force=True)
    assert not server.containers(sandbox.id) and not server.volumes(sandbox.id)


def test_a_spare_has_its_services_and_a_sandbox_sleeps_beside_them_also_after_kill_9(
    start_server, sandbox_image, tmp_path
):
    server = start_server({"sandbox": {"sleep_after_seconds": 1, "spares": 1}})
    start = "curl -sS http://web:8100 >> starts; sleep 600 & exec python3 -u -m http.server 8200"
    name = project(server, tmp_path, start=start, services={"web": rig.counter(sandbox_image)})
    first = server.run("curl -fsS http://localhost:8200/starts", project=name)
    assert first["text"] == "hit 1\n"
    until_asleep(server, first["sandbox_id"])

    def spares():
        listed = server.get("/sandboxes", spares=True)["items"]
        return [one["id"] for one in listed if (one["project"], one["user"], one["state"]) == (name, None, "ready")]

    (spare,) = eventually(spares, what="a ready spare")
    web = own_container(server, spare, "web").id
    second = server.spawn("cat starts; sleep 600", project=name)
    server.until_output(second, "hit 1\n")
    server.kill()
    server.start()
    assert inside(server, second, "cat starts") == "hit 1"
    assert (second["sandbox_id"], own_container(server, spare, "web").id) == (spare, web)
    assert inside(server, first, "cat starts") == "hit 1\nhit 2"

    for thread in (first, second):
        server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)
        assert not server.containers(thread["sandbox_id"]) and not server.volumes(thread["sandbox_id"])


def test_a_set_up_that_uses_a_service_runs_in_each_sandbox(server, sandbox_image, tmp_path):
    name = project(server, tmp_path, setup="curl -sS web:8100", services={"web": rig.counter(sandbox_image)})
    for _ in range(2):
        thread = server.run("curl -sS web:8100", project=name)
        assert thread["text"] == "hit 2\n"
        server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)
    assert "connected to a service" in server.get(f"/projects/{name}/environment")["detail"]


def test_a_service_that_dies_is_started_again_and_the_thread_is_told(server, sandbox_image, tmp_path):
    name = project(server, tmp_path, services={"web": rig.counter(sandbox_image)})
    server.call("PUT", f"/projects/{name}/secrets/KEY", json={"value": "a-secret-word"})
    other = server.post("/sandboxes")["id"]
    thread = server.spawn(f"sandboxd sandbox services {other}; sandboxd sandbox services; sleep 600", project=name)
    server.until_output(thread, "running")
    assert "reach sandboxes" in "".join(event["text"] for event in server.events(thread, "output"))

    server.exec(thread, "curl -s web:8100/die/$KEY")
    (told,) = eventually(lambda: server.events(thread, "service.failed"))
    assert told["message"] == (
        "The service web ended with status 7. Its log ends:\ndying of /die/***\nIt has been started again."
    )
    eventually(lambda: server.exec(thread, "curl -s web:8100")["stdout"].startswith("hit"))

    server.call("PATCH", f"/projects/{name}", json={"add_env": {"LATE": "yes"}})
    eventually(lambda: inside(server, thread, "echo $LATE") == "yes")
    server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)


def test_a_new_sandbox_fails_with_the_cause_and_one_with_work_starts_all_the_same(
    start_server, sandbox_image, tmp_path
):
    server = start_server({"sandbox": {"ready_timeout_seconds": 1}})
    idle = ["sh", "-c", "trap exit TERM; sleep 600 & wait"]
    name = project(server, tmp_path)
    used = server.run("echo kept > work", project=name)

    def change(**settings):
        server.call("PATCH", f"/projects/{name}", json=settings)

    broken = {
        "deaf": {"image": sandbox_image, "command": idle, "ports": [8300]},
        "unwell": {"image": sandbox_image, "command": idle, "ready": ["false"]},
        "typo": {"image": sandbox_image, "entrypoint": ["no-such-program"]},
        "absent": "sandboxd-absent:1",
    }
    change(services=broken)
    failed = server.run("true", project=name)
    assert failed["reason"] == "service"
    for cause in (
        "deaf was not ready in 1 seconds (sandbox.ready_timeout_seconds): nothing listens on port 8300",
        "its `ready` command, false, does not pass",
        "typo cannot start: its program cannot be run",
        "absent cannot start",
    ):
        assert cause in failed["detail"]
    eventually(lambda: not server.containers(failed["sandbox_id"]) and not server.volumes(failed["sandbox_id"]))
    checks = json.loads(server.cli("doctor", "--json").stdout)
    assert "sandboxd-absent:1" in str([check for check in checks if check["status"] == "failed"])

    change(services={"absent": "sandboxd-absent:1"}, start="sleep 600")
    own_container(server, used["sandbox_id"]).kill()
    until_asleep(server, used["sandbox_id"])
    server.tell(used, "cat work")
    assert server.output(server.wait(used))["text"] == "kept\n"
    absent, start = server.events(used, "service.failed")
    assert (absent["service"], start["service"]) == ("absent", "start") and "with `&`" in start["message"]


def test_a_failed_start_command_or_service_is_shown_with_its_output(server, sandbox_image, tmp_path):
    name = project(server, tmp_path, start="echo no such table; false && true\necho hidden")
    failed = server.run("true", project=name)
    assert (failed["reason"], failed["detail"]) == ("start", "The start command ended with status 1.\nno such table")

    options = ["--service-option", "db.command=sh -c 'echo bad setting; exit 3'", "--service-option", "db.ports=8400"]
    assert (
        server.cli("project", "set", name, "--start", "", "--service", f"db={sandbox_image}", *options).returncode == 0
    )
    server.tell(failed, "true")
    failed = server.wait(failed)
    assert failed["reason"] == "service"
    assert failed["detail"] == "The service db ended with status 3. Its log ends:\nbad setting"


def test_settings_are_edited_one_by_one_and_bad_ones_are_refused(server, tmp_path):
    name = project(server, tmp_path, env={"A": "1", "B": "2"}, services={"db": "postgres:17", "cache": "redis"})

    def cli(*options):
        return server.cli("project", "set", name, "--json", *options)

    edits = ("--env", "C=x=y", "--no-env", "A", "--no-service", "cache", "--service", "db=postgres:18")
    changed = json.loads(cli(*edits, "--service-option", "db.memory=1GiB", "--service-option", "db.env.X=1").stdout)
    assert changed["env"] == {"B": "2", "C": "x=y"} and list(changed["services"]) == ["db"] and changed["devcontainer"]
    assert changed["services"]["db"].items() >= {"image": "postgres:18", "memory": 2**30, "env": {"X": "1"}}.items()
    for options, cause in [
        (("--env", "CI"), "NAME=VALUE"),
        (("--env", "HOME=/root"), "sets HOME itself"),
        (("--service", "localhost=redis"), "cannot be called localhost"),
        (("--service", "other=postgres"), "both listen on port 5432"),
        (("--service-option", "db.user=0"), "never root"),
        (("--service-option", "db.data=/"), "data"),
        (("--service-option", "db.privileged=true"), "no option 'privileged'"),
        (("--no-service", "cache"), "not among the services: db"),
    ]:
        assert cause in cli(*options).stderr
    assert server.get(f"/projects/{name}") == changed
    assert "--env CI=" in server.refused("PUT", f"/projects/{name}/secrets/CI", value="1")["detail"]
    assert "--env CI=" in server.cli("project", "secret", "set", name, "CI", input="true").stderr
