"""`sandboxd host` and local threads, through a real server."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

import sandboxd
from sandboxd.cli.local.machine import join
from sandboxd.errors import Invalid
from sandboxd.link import launch
from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually


def local(server, prompt, **body):
    return server.spawn(prompt, where="local", **body)


def sleeping(server, **body):
    """A running thread, and its process."""
    thread = local(server, "echo $$; exec sleep 600", **body)
    server.until_output(thread, "\n")
    return thread, psutil.Process(int(server.output(thread)["text"]))


def test_a_local_thread_works_as_the_user_in_the_folder_where_it_was_asked_for(server, machine):
    (inner := machine.work / "inner").mkdir()
    command = 'pwd; echo "$HOME"; env | grep -c -e test-admin-token -e sbx_link; touch made'
    typed = server.cli(
        "thread", "spawn", "--where", "local", "--provider", "shell", "--prompt", command, "--wait", cwd=inner
    )
    assert (typed.returncode, typed.stdout.splitlines()) == (0, [str(inner), str(machine.home), "0"]), typed.stderr
    assert (inner / "made").exists()
    assert server.run("pwd", where="local")["text"] == f"{machine.work}\n"
    assert set(machine.sandbox()["host"]["providers"]) == {"shell", "claude", "codex", "pi"}
    assert not server.containers(machine.id)


def test_threads_start_only_in_named_folders_and_on_installed_harnesses(server, machines, tmp_path):
    machine = machines(programs=tmp_path).start()
    for cwd in (machine.home, f"{machine.work}/../home", f"{machine.work}-other", "relative"):
        refusal = server.refused("POST", "/threads", provider="shell", prompt="true", where="local", cwd=str(cwd))
        assert refusal["code"] == "folder" and str(machine.work) in refusal["detail"]
    (machine.work / "out").symlink_to(machine.home)
    assert server.run("touch escaped", where="local", cwd=f"{machine.work}/out")["status"] == "failed"
    assert not (machine.home / "escaped").exists()
    assert server.refused("POST", "/threads", provider="codex", prompt="hi", where="local")["code"] == "missing_harness"


def test_the_folder_chooses_between_two_machines(server, machines):
    for machine in [machines().start(), machines().start()]:
        assert server.run("true", where="local", cwd=str(machine.work))["sandbox_id"] == machine.id


def test_children_are_local_and_a_cloud_child_cannot_reach_the_machine(server, machine):
    spawn = "sandboxd thread spawn --provider shell --wait --prompt"
    parent = server.run(f"{spawn} pwd && {spawn} pwd --where fresh", where="local")
    assert parent["text"].count(f"{machine.work}\n") == parent["text"].count("/workspace\n") == 1, parent["text"]
    near, far = sorted(server.children(parent), key=lambda child: child["where"], reverse=True)
    assert (near["where"], near["sandbox_id"], far["where"]) == ("local", machine.id, "fresh")

    cloud = server.as_token(server.token_of(far))
    for method, path, body in [
        ("POST", "/threads", {"provider": "shell", "prompt": "touch no", "where": "local"}),
        ("POST", "/threads", {"provider": "shell", "prompt": "touch no", "sandbox_id": machine.id}),
        ("POST", "/threads", {"provider": "shell", "prompt": "touch no", "parent_id": parent["id"]}),
        ("POST", f"/threads/{parent['id']}/messages", {"text": "touch no"}),
        ("POST", f"/sandboxes/{machine.id}/exec", {"argv": ["touch", "no"]}),
        ("POST", "/hosts", {"name": "x", "folders": ["/"], "providers": []}),
    ]:
        assert cloud.refused(method, path, **body)["status"] in (403, 404), (path, body)
    assert not list(machine.work.iterdir())
    server.delete(f"/sandboxes/{far['sandbox_id']}", force=True)


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_a_harness_uses_its_own_login_and_asks_a_person(server, machine, model, provider):
    thread = local(server, script(Run("touch allowed"), Say("over")), provider=provider)
    [asked] = eventually(lambda: server.events(thread, "permission.requested"))
    assert "touch allowed" in json.dumps(asked["input"]) and not list(machine.work.iterdir())
    assert "needs permission" in server.thread(thread)["waiting"]
    assert server.cli("thread", "permit", thread["id"], asked["request_id"]).returncode == 0
    done = server.wait(thread)
    assert (done["status"], server.output(thread)["text"]) == ("completed", "over")
    assert (machine.work / "allowed").exists()
    assert {request.key for request in model.requests} == {"my-own-key"}
    assert done["usage"]["self_reported"] and done["usage"]["output_tokens"] == 200


def test_a_parent_agent_cannot_answer_a_permission_request(server, machine):
    parent = server.run("true", where="local")
    agent = server.as_token(server.token_of(parent))
    child = agent.spawn(script(Run("touch asked"), Say("over")), provider="claude")
    [asked] = eventually(lambda: server.events(child, "permission.requested"))
    path = f"/threads/{child['id']}/permissions/{asked['request_id']}"
    assert agent.refused("POST", path, allow=True)["status"] == 403
    server.post(path, allow=False, message="not today")
    assert server.wait(child)["status"] == "completed" and not list(machine.work.iterdir())


def test_permissions_are_bypassed_only_by_the_flag(server, machines):
    machine = machines().start("--bypass-permissions")
    thread = server.run(script(Run("touch unasked"), Say("over")), provider="claude", where="local")
    assert thread["text"] == "over" and (machine.work / "unasked").exists()
    assert not server.events(thread, "permission.requested")


def test_a_host_under_nohup_outlives_its_terminal(server, machines):
    machine = machines().start(under=["nohup"])
    thread, process = sleeping(server)
    machine.process.send_signal(signal.SIGHUP)
    assert server.run("echo still here", where="local")["text"] == "still here\n"
    assert server.thread(thread)["status"] == "running"
    process.send_signal(signal.SIGHUP)
    assert server.wait(thread)["reason"] == "exit", "threads' processes do not inherit the deafness"


def test_ending_the_host_fails_its_turns_at_once_and_a_new_one_takes_its_threads_up(server, machine):
    thread, process = sleeping(server)
    first = machine.id
    assert machine.end() == 0
    assert not process.is_running()
    assert server.wait(thread)["reason"] == "sandbox_lost"
    eventually(lambda: machine.sandbox()["state"] == "asleep")
    assert (
        "sandboxd host" in server.refused("POST", "/threads", provider="shell", prompt="true", where="local")["detail"]
    )

    assert machine.start().id == first
    server.tell(thread, "echo back")
    assert server.output(server.wait(thread))["text"] == "back\n"


def test_a_host_that_was_killed_loses_its_turns_when_it_joins_again(server, machine):
    thread, process = sleeping(server)
    machine.end(signal.SIGKILL)
    process.kill()
    machine.start()
    assert server.wait(thread)["reason"] == "sandbox_lost"
    assert server.run("echo again", where="local")["text"] == "again\n"


def test_the_emergency_stop_goes_on_past_a_host_that_was_killed(server, machine):
    root = server.spawn(provider="external")
    finished = server.run("echo kept", where="local", parent_id=root["id"])
    unreachable, process = sleeping(server, parent_id=root["id"])
    machine.end(signal.SIGKILL)
    process.kill()
    cloud = server.spawn("echo up; sleep 600", parent_id=root["id"])
    server.until_output(cloud, "up")
    assert "not connected" in eventually(lambda: server.thread(unreachable)["waiting"])
    stop = server.cli("subagents", "stop", root["id"], "--yes")
    machine.start()
    discarded, undelivered, failed = re.split("Results not delivered|Could not stop", stop.stdout)
    assert stop.returncode and cloud["id"] in discarded and cloud["id"] not in failed
    assert finished["id"] in undelivered and unreachable["id"] in failed
    assert server.output(finished)["text"] == "kept\n"
    server.archive(root)


def test_a_turn_outlives_the_server_and_a_machine_that_sleeps(server, machine):
    thread = local(server, "echo before; until [ -e go ]; do sleep 0.05; done; echo after")
    server.until_output(thread, "before")
    idle = local(server, None)
    machine.process.send_signal(signal.SIGSTOP)
    try:
        server.kill()
        server.start()
        eventually(lambda: machine.sandbox()["reason"] == "host_offline")
        assert "running (its machine is not connected" in server.cli("thread", "show", thread["id"]).stdout
        assert "`sandboxd host`" in server.events(thread, "turn.waiting")[-1]["why"]
        server.tell(idle, "echo later")
        assert "not connected" in server.thread(idle)["waiting"]
        assert server.refused("POST", "/threads", provider="shell", prompt="true", where="local")["code"] == "no_host"
    finally:
        machine.process.send_signal(signal.SIGCONT)
    assert server.output(server.wait(idle))["text"] == "later\n"
    assert server.thread(thread)["waiting"] is None
    (machine.work / "go").touch()
    assert server.wait(thread)["status"] == "completed"
    assert server.output(thread)["text"] == "before\nafter\n"
    machine.ready()


def test_an_idle_machine_gets_the_runner_of_an_upgraded_server(start_server, machines, tmp_path):
    machine, server = machines(), start_server({"sandbox": {"sleep_after_seconds": 0.2}})
    machine.server, machine.env["SANDBOXD_URL"] = server, server.url
    old = server.exec(machine.start().id, "sandboxd --version")["stdout"]

    package = Path(shutil.copytree(Path(sandboxd.__file__).parent, tmp_path / "new" / "sandboxd"))
    (package / "__init__.py").write_text('__version__ = "99.0"\n')
    server.kill()
    server.env["PYTHONPATH"] = str(package.parent)
    server.start()
    eventually(lambda: subprocess.run(["grep", "-rqs", "--include=__init__.py", "99.0", machine.home]).returncode == 0)
    assert server.exec(machine.id, "sandboxd --version")["stdout"] == "sandboxd 99.0\n" != old
    assert machine.process.poll() is None


def test_the_replica_that_a_dial_reaches_keeps_the_machine(start_server, postgres_url, tmp_path):
    asked = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    joined = asked.post("/hosts", name="laptop", folders=[str(tmp_path)], providers=["shell"])
    eventually(lambda: asked.get(f"/sandboxes/{joined['id']}")["state"] == "starting")
    dialled = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    url = launch.dial_url(dialled.url, joined["id"])
    env = launch.environment(url=url, root=str(tmp_path), folders=[str(tmp_path)])
    env |= {launch.CREDENTIAL: joined["credential"], "HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, *launch.COMMAND[1:]], env=env) as runner:
        try:
            eventually(lambda: asked.get(f"/sandboxes/{joined['id']}")["state"] == "ready")
            assert asked.run("echo across", where="local")["text"] == "across\n"
            assert asked.exec(joined["id"], "echo relayed")["stdout"] == "relayed\n"
        finally:
            runner.terminate()


def test_deleting_the_sandbox_ends_the_host_and_keeps_the_users_files(server, machine):
    server.run("touch mine", where="local")
    server.delete(f"/sandboxes/{(first := machine.id)}")
    assert machine.process.wait(60) == 0
    assert "removed" in machine.log.read_text()
    assert (machine.work / "mine").exists() and not list(machine.home.rglob(first))
    assert machine.start().id != first


def test_a_links_credential_is_good_for_one_sandbox_and_one_join(server):
    body = {"name": "laptop", "folders": ["/work"], "providers": ["shell"]}
    one, other = server.post("/hosts", **body), server.post("/hosts", **body)
    again = server.post("/hosts", id=one["id"], **body)
    assert again["id"] == one["id"]

    def fetch(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{server.url}/v1/links/{one['id']}/bundle", headers=headers, trust_env=False).status_code

    assert [fetch(token) for token in (one["credential"], other["credential"], server.token)] == [401] * 3
    assert fetch(again["credential"]) == 200
    assert server.as_token(again["credential"]).refused("GET", "/threads")["status"] == 401
    for joined in (one, other):
        server.delete(f"/sandboxes/{joined['id']}")


def test_bad_input_names_the_cause_and_the_fix(server, machine):
    for folder, words in [
        (machine.work / "absent", "no folder"),
        ("", "no folder"),
        (machine.work, "already runs"),
    ]:
        typed = server.cli("host", folder, env=machine.env)
        assert typed.returncode != 0 and words in typed.stderr
    assert server.run("echo still", where="local")["text"] == "still\n"


def test_a_distant_server_without_tls_is_refused_before_any_request(tmp_path):
    client = SimpleNamespace(url="http://sandboxd.example.test")
    with pytest.raises(Invalid, match="--allow-http"):
        join(client, [str(tmp_path)], None, bypass_permissions=False, allow_http=False)
