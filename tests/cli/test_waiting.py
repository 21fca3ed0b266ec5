"""Bounded runs: `spawn --wait`, `--run` and `wait`."""

import json
import re
import signal

from sandboxd.scripted import Fail, Run, Say, script
from tests.support.server import eventually


def gate(name):
    return f"until test -e /tmp/{name}; do sleep 0.05; done"


def test_spawn_prints_the_id_alone_and_the_stem_aside(server, spawn):
    done = spawn("--prompt", "echo hi", "--slug", "greet")
    thread = server.wait(done.stdout.removesuffix("\n"))
    assert done.stdout == f"{thread['id']}\n"
    assert re.fullmatch(r"\d{8}T\d{6}-greet", thread["run"]) and thread["run"] in done.stderr


def test_wait_streams_and_a_killed_waiter_reattaches_without_starting_anything(server, parent, start_cli):
    prompt = f"echo one; {gate('streams')}; echo two"
    waiter = start_cli("thread", "spawn", "--provider", "shell", "--parent", parent, "--prompt", prompt, "--wait")
    _, stem, id = waiter.stderr.readline().replace("(", "").replace(")", "").split()
    assert waiter.stdout.readline() == "one\n"
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait() == 130 and f"--run {stem}" in waiter.stderr.read()
    assert server.thread(id)["status"] == "running"

    count = len(server.children(parent))
    again = start_cli("thread", "spawn", "--provider", "shell", "--prompt", prompt, "--wait", "--run", stem)
    assert again.stdout.readline() == "one\n"
    server.exec(server.thread(id), "touch /tmp/streams")
    assert (again.stdout.read(), again.wait()) == ("two\n", 0)
    late = server.cli("thread", "spawn", "--run", stem)
    assert (late.stdout, late.returncode, len(server.children(parent))) == ("one\ntwo\n", 0, count)
    unknown = server.cli("thread", "spawn", "--run", "20200101T000000-nothing", "--prompt", "true")
    assert unknown.returncode == 3 and "nothing was started" in unknown.stderr


def test_partial_text_is_never_a_report(server, spawn):
    failed = spawn("--prompt", "echo half; exit 3", "--wait")
    assert (failed.returncode, failed.stdout) == (1, "half\n") and "no finished report" in failed.stderr
    id = re.search(r"th-\w+", failed.stderr)[0]
    waited = server.cli("thread", "wait", id)
    assert waited.returncode == 1 and waited.stdout.index("no finished report") < waited.stdout.rindex("half")
    assert "not a finished report" in server.cli("thread", "output", id).stderr
    assert json.loads(server.cli("thread", "wait", id, "--json").stdout)["complete"] is False


def test_any_timeout_and_slug_reuse(server, spawn):
    slow = spawn("--prompt", "sleep 600", "--slug", "slow").stdout.strip()
    quick = spawn("--prompt", "echo quick").stdout.strip()
    first = server.cli("thread", "wait", slow, quick, "--any")
    assert first.returncode == 0 and quick in first.stdout and first.stdout.endswith("\nquick\n")

    both = server.cli("thread", "wait", slow, quick, "--timeout", "0.3")
    assert both.returncode == 124 and both.stdout.endswith("\nquick\n")
    assert both.stderr.endswith(f"sandboxd thread wait {slow}\n")

    same = spawn("--prompt", "echo other", "--slug", "slow", "--wait-timeout", "0.1")
    assert same.returncode == 124 and slow in same.stderr and "already has the slug" in same.stderr
    assert same.stderr.endswith(f"sandboxd thread spawn --run {server.thread(slow)['run']}\n")
    assert "stopped" in server.cli("thread", "stop", slow[3:10]).stdout


def test_a_question_ends_the_wait_inside_a_sandbox_and_tell_answers_it(server, parent):
    lead = server.run(
        """
        sandboxd thread spawn --provider shell --prompt 'echo "port $(sandboxd thread ask "Which port?")"' --wait
        echo "exit $?"
        id=$(sandboxd thread list --json | jq -r '.[0].id')
        sandboxd thread tell "$id" -8080 && sandboxd thread wait "$id"
        """,
        parent_id=parent,
    )
    assert lead["status"] == "completed", lead["text"]
    assert re.search(r"It asks:\nWhich port\?\n.*exit 5\n.*port -8080\n$", lead["text"], re.DOTALL)


def test_a_result_taken_by_a_wait_does_not_wake_the_lead(server, parent, model):
    contract = "--job 'count sheep' --scope src/ --constraints 'no new files' --expected 'a number'"
    child = script(Say("seventeen"))
    command = f"sandboxd thread spawn --provider claude --prompt {child} {contract} --wait"
    lead = server.run(script(Run(command)), provider="claude", parent_id=parent)
    assert "seventeen" in lead["text"] and lead["turn"] == 1
    assert not any("child_words" in request.text for request in model.requests)
    briefed = model.wait(lambda request: "## Job" in request.text).text
    assert all(part in briefed for part in ("count sheep", "src/", "no new files", "a number"))


def test_parent_self_is_one_external_root_for_a_checkout(server, checkout):
    assert server.cli("project", "add", "--name", "mine", cwd=checkout).returncode == 0
    (checkout / "sub").mkdir()
    spawn = ("thread", "spawn", "--provider", "shell", "--parent-self", "--json", "--prompt")
    first = json.loads(server.cli(*spawn, "cat README; git config user.email", "--wait", cwd=checkout).stdout)
    assert (first["text"], first["project"]) == ("pushed\nuser@example.test\n", "mine")

    (checkout / "README").write_text("unpushed\n")
    refused = server.cli(*spawn, "cat README", cwd=checkout)
    assert refused.returncode == 3 and "--carry" in json.loads(refused.stderr)["detail"]
    second = json.loads(server.cli(*spawn, "cat README", "--carry", cwd=checkout / "sub").stdout)
    root = first["parent_id"]
    assert second["parent_id"] == root and server.thread(root)["provider"] == "external"

    notices = server.cli("thread", "wait", root).stdout
    assert second["id"] in notices and "unpushed" in notices and first["id"] not in notices
    eventually(lambda: server.thread(root)["unread"] == 0)
    server.archive(root)


def test_a_run_that_the_model_fails_shows_each_failed_call_and_the_way_on(server, model):
    done = server.cli("run", "--provider", "pi", script(Fail(429, "insufficient_quota")))
    id = re.search(r"th-\w+", done.stderr)[0]
    assert done.returncode == 1 and "failed (rate_limit)" in done.stdout
    assert f'sandboxd thread tell {id} "Go on"' in done.stderr and "--pool" in done.stderr
    assert ": rate_limit\n" in done.stderr and "None" not in done.stderr

    server.cli("thread", "tell", id, script(Say("recovered")))
    again = server.cli("thread", "wait", id)
    assert (again.returncode, again.stdout, again.stderr) == (0, "recovered\n", "")
    server.archive(id)
