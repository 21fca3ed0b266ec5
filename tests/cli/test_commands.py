import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import SANDBOXD, eventually


def test_projects_are_added_changed_and_listed(server, checkout):
    def project(*args):
        done = server.cli("project", *args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    shop = (checkout.parent / "remote.git").rename(checkout.parent / "shop.git")
    added = project("add", shop.as_uri(), "--setup", "npm ci", "--allow", "a.example.test")
    assert (added["name"], added["setup"], added["egress"]) == ("shop", "npm ci", ["a.example.test"])
    changed = project("set", "shop", "--allow", "B.example.test,a.example.test", "--push", "--setup", "")
    assert (changed["egress"], changed["push"], changed["setup"]) == (["a.example.test", "b.example.test"], True, None)
    assert project("set", "shop", "--disallow", "a.example.test")["egress"] == ["b.example.test"]
    assert added["id"] in server.cli("project", "list").stdout
    server.delete("/projects/shop")


def test_edits_of_one_project_at_once_all_count(server):
    repo = "https://git.example.test/acme/{}.git".format
    server.post("/projects", repo=repo("busy"), egress=["old.example.test"], submodules=[repo("old")])
    edits = [["--allow", f"{name}.example.test", "--submodule", repo(name)] for name in "abcde"]
    edits.append(["--disallow", "old.example.test", "--no-submodule", "acme/old"])
    with ThreadPoolExecutor(len(edits)) as pool:
        for done in pool.map(lambda edit: server.cli("project", "set", "busy", *edit), edits):
            assert done.returncode == 0, done.stderr
    project = server.get("/projects/busy")
    assert sorted(project["egress"]) == [f"{name}.example.test" for name in "abcde"]
    assert sorted(project["submodules"]) == [repo(name) for name in "abcde"]

    too_many = server.http.patch("/projects/busy", json={"add_egress": [f"h{n}.example.test" for n in range(1000)]})
    assert too_many.status_code == 422 and "at most 1000" in too_many.text
    server.cli("project", "set", "busy", "--disallow", "all", "--allow", "f.example.test", "--submodule", "")
    project = server.get("/projects/busy")
    assert (project["egress"], project["submodules"]) == (["f.example.test"], [])
    server.delete("/projects/busy")


def test_providers_and_models_are_brief_with_prices_and_the_default(server):
    assert {"claude", "codex", "pi", "shell"} <= {
        row.split()[0] for row in server.cli("provider", "list").stdout.splitlines()
    }
    heading, default, *others = server.cli("provider", "models", "claude").stdout.splitlines()
    assert "$ IN" in heading and "default, sonnet" in default and float(default.split()[1]) > 0 and len(others) < 10
    assert all("deepseek" in row for row in server.cli("provider", "models", "pi", "deepseek").stdout.splitlines()[1:])


def test_a_sandbox_is_created_listed_and_deleted(server):
    id = server.cli("sandbox", "create").stdout.strip()
    assert server.exec(id, "echo up")["stdout"] == "up\n" and id in server.cli("sandbox", "list").stdout
    assert server.cli("sandbox", "delete", id[:11]).returncode == 0 and not server.containers(id)


def test_a_watched_tree_follows_changes_until_it_is_done(server, parent, start_cli):
    lead = server.spawn("sandboxd thread spawn --provider shell --title kid --prompt 'sleep 600'", parent_id=parent)
    watcher = start_cli("thread", "tree", lead["id"], "--watch")
    assert any("kid" in line and "running" in line and "└─" in line for line in watcher.stdout)
    server.stop(lead)
    assert "stopped" in watcher.stdout.read() and watcher.wait() == 0


def test_logs_follow_until_the_thread_is_done(server, parent):
    thread = server.spawn("echo one; sleep 0.3; echo two", parent_id=parent)
    assert server.cli("thread", "logs", thread["id"], "-f").stdout.endswith("\none\ntwo\n· turn 1 completed\n")
    lines = server.cli("thread", "logs", thread["id"], "--json").stdout.splitlines()
    assert [json.loads(line) for line in lines] == server.events(thread)


def test_a_person_raises_a_time_limit(server, spawn):
    id = spawn("--prompt", "sleep 600", "--timeout", "0.5").stdout.strip()
    assert server.wait(id)["reason"] == "timeout"
    assert json.loads(server.cli("thread", "raise", id, "--timeout", "1h", "--json").stdout)["timeout"] >= 3600
    assert server.cli("thread", "raise", id).returncode == 0
    server.stop(id)


def test_the_emergency_stop_needs_consent_and_reports(server, parent):
    root = server.spawn("sleep 600", sandbox_id=server.thread(parent)["sandbox_id"])
    eventually(lambda: server.thread(root)["status"] == "running")
    unasked = server.cli("subagents", "stop", root["id"])
    assert unasked.returncode == 2 and "--yes" in unasked.stderr and server.thread(root)["status"] == "running"
    report = server.cli("subagents", "stop", root["id"], "--yes").stdout
    assert f"Active work discarded: 1\n  {root['id']}" in report and "Could not stop: 0" in report
    server.archive(root)


@pytest.mark.parametrize(("placement", "windows"), [("tab", 2), ("split", 1)])
def test_open_follows_the_placement_under_tmux(server, parent, tmp_path, placement, windows):
    def tmux(*args):
        argv = ["tmux", "-S", "socket", "-f", "/dev/null", *args]
        return subprocess.run(
            argv, env=server.base_env, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    thread = server.run("echo earlier", parent_id=parent, title=f"#(touch {tmp_path}/ran); 'x'")
    server.cli("subagents", "placement", placement)
    # Only the first pane has the URL and the token, as when a person exports them in one shell.
    opener = ["env", f"SANDBOXD_URL={server.url}", f"SANDBOXD_TOKEN={server.token}", SANDBOXD, "thread", "open"]
    tmux("new-session", "-d", "-x", "200", f"{shlex.join([*opener, thread['id']])}; sleep 600")
    try:
        eventually(lambda: "earlier" in tmux("capture-pane", "-p"))
        assert (tmux("list-panes", "-a").count("\n"), tmux("list-windows").count("\n")) == (2, windows)
        tmux("send-keys", "echo $((6*7))", "Enter")
        eventually(lambda: "\n42\n" in tmux("capture-pane", "-p"))
        tmux("send-keys", "C-d")
        eventually(lambda: tmux("list-panes", "-a").count("\n") == 1)
        assert not (tmp_path / "ran").exists()
    finally:
        tmux("kill-server")
        server.cli("subagents", "placement", "reset")
