"""The real harnesses as leads and children, in a sandbox, behind the gateway."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

from sandboxd.scripted import Fail, Run, Say, Write, script
from sandboxd.scripted.demo import make_repository
from tests.support.harnesses import opencode
from tests.support.model import KEY_ENV, KEYS, upstreams
from tests.support.server import eventually

THREE = ["claude", "codex", "pi"]
PAIRS = [("claude", "codex"), ("codex", "pi"), ("pi", "claude")]


@pytest.fixture(scope="module")
def plane(start_module_server, session_model, opencode_image):
    acp = opencode() | {"upstream": "anthropic", "model": "claude-sonnet-4-6"}
    sandbox = {"image": opencode_image}
    config = {"upstreams": upstreams(session_model), "providers": {"opencode": acp}, "sandbox": sandbox}
    return start_module_server(config, KEY_ENV)


@pytest.fixture(scope="module")
def box(plane):
    return plane.post("/sandboxes")["id"]


@pytest.fixture
def start(plane, box):
    """Starts a root in the shared sandbox, and stops it after the test."""
    started = []

    def start(provider, *steps, **options):
        started.append(plane.spawn(script(*steps), provider, sandbox_id=box, **options))
        return started[-1]

    yield start
    for thread in started:
        plane.stop(thread)


def name():
    return os.urandom(5).hex()


def spawn(provider, *steps):
    return Run(f"sandboxd thread spawn --provider {provider} --title child --prompt {script(*steps)}")


def hold(file):
    return Run(f"until [ -e /tmp/{file} ]; do sleep 0.05; done")


def keep_busy(model, harness, until):
    """Once its script has run a tool, a harness runs more until it is told something. So only a steer ends its turn."""

    def rule(request):
        working = request.harness == harness and any(message.role == "tool" for message in request.messages)
        return Run("sleep 0.2") if working and until not in request.text else None

    model.rules.append(rule)


def child_of(plane, lead):
    return eventually(lambda: plane.children(lead), what="a child")[0]


def until_event(plane, thread, type, count=1):
    eventually(lambda: len(plane.events(thread, type)) >= count, what=type)


@pytest.mark.parametrize(("leader", "worker"), PAIRS)
def test_an_idle_lead_hears_of_each_turn_of_a_child_that_is_told_things(plane, box, start, model, leader, worker):
    file = name()
    keep_busy(model, worker, until="said while running")
    lead = start(leader, spawn(worker, Write(file, "made\n")), Say("started"))
    child = child_of(plane, lead)
    until_event(plane, lead, "turn.settled")
    until_event(plane, child, "tool.started", 2)
    assert not plane.output(lead)["complete"]

    plane.tell(child, "said while running")
    assert plane.wait(lead)["turn"] == 2
    assert plane.thread(child)["turn"] == 1
    assert f"Child {child['id']}" in plane.output(lead)["text"]
    assert plane.exec(box, f"cat {file}")["stdout"] == "made\n"

    plane.tell(child, "said afterwards")
    assert plane.wait(lead)["turn"] == 3
    assert "heard: said afterwards" in plane.output(lead)["text"]
    assert [(n["child_turn"], n["status"]) for n in plane.events(lead, "notice")] == [
        (1, "completed"),
        (2, "completed"),
    ]
    calls = sum(request.harness == worker for request in model.requests)
    assert len(plane.events(child, "model.call")) == calls
    assert plane.thread(child)["usage"]["cache_read_tokens"] > 0


@pytest.mark.parametrize(("leader", "worker"), PAIRS)
def test_a_busy_lead_hears_that_its_childs_key_was_refused(plane, start, model, leader, worker):
    keep_busy(model, leader, until="failed: auth")
    lead = start(leader, spawn(worker, Fail(401, "invalid x-api-key")))
    child = plane.wait(child_of(plane, lead))
    assert (child["status"], child["reason"]) == ("failed", "auth")
    lead = plane.wait(lead)
    assert (lead["status"], lead["turn"]) == ("completed", 1)
    assert [(notice["status"], notice["reason"]) for notice in plane.events(lead, "notice")] == [("failed", "auth")]
    assert [r for r in model.requests if r.harness == leader][-1].text.count("failed: auth") == 1


@pytest.mark.parametrize(("leader", "worker"), PAIRS)
def test_stop_leaves_no_process_and_keeps_the_conversation(plane, box, start, model, leader, worker):
    sleep = Run("setsid env -i sleep 6001 & sleep 6002")
    lead = start(leader, spawn(worker, sleep), sleep)

    def processes():
        return plane.exec(box, "ps -eo pid=,args=")["stdout"].splitlines()

    def sleeps():
        return [line for line in processes() if line.split()[1] == "sleep"]

    eventually(lambda: len(sleeps()) == 4, what="the commands")
    family = " ".join(line.split()[0] for line in sleeps() if "6002" in line)
    ancestors = f'for p in {family}; do while [ "$p" -gt 1 ]; do echo $p; p=$(ps -o ppid= -p $p); done; done'
    theirs = {*plane.exec(box, ancestors)["stdout"].split()}
    assert len(theirs) >= 4
    plane.stop(lead)
    assert not sleeps()
    assert not theirs & {line.split()[0] for line in processes()}
    assert [thread["status"] for thread in (plane.thread(lead), *plane.children(lead))] == ["stopped"] * 2

    plane.tell(lead, script(Say("back")))
    assert plane.wait(lead)["status"] == "completed"
    assert "sleep 6001" in json.dumps(model.requests[-1].body)


def test_no_real_key_is_in_the_sandbox(plane, box, start, model):
    dump = "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline) > seen-$SANDBOXD_THREAD_ID 2>&1"
    threads = [start(provider, Run(dump), Say("done")) for provider in [*THREE, "opencode"]]
    assert [plane.wait(thread)["status"] for thread in threads] == ["completed"] * 4
    assert {request.key for request in model.requests} <= {*KEYS.values()}
    assert len(plane.exec(box, "grep -la SANDBOXD_TOKEN= seen-*")["stdout"].split()) == 4
    assert plane.exec(box, "grep -rlas 'sk-rea[l]-' /sandbox/")["stdout"] == ""
    [container] = plane.containers(box)
    assert "sk-real-" not in json.dumps(container.attrs)


@pytest.mark.parametrize(("first", "second"), [*PAIRS, ("opencode", "pi")])
def test_a_rate_limit_fails_over_to_another_harness(plane, start, model, first, second):
    entries = {"claude": "claude-haiku-4-5", "codex": "gpt-5.5", "pi": "openrouter/deepseek/deepseek-v4-pro"}
    entries["opencode"] = "claude-opus-5"
    spares = {"claude": "claude-sonnet-4-6", "codex": "gpt-6.2-sol", "pi": "openai/gpt-6.2-sol"}
    model.rules.append(lambda request: Fail(429, headers={"retry-after": "60"}) if request.harness == first else None)
    parent = start("shell")
    pool = [f"{first}:{entries[first]}", f"{second}:{spares[second]}"]
    child = plane.run(script(Say("from the second")), provider=None, pool=pool, parent_id=parent["id"])
    assert (child["status"], child["provider"], child["text"]) == ("completed", second, "from the second")
    assert [event["reason"] for event in plane.events(child, "failover")] == ["rate_limit"]
    assert len(plane.events(parent, "notice")) == 1
    assert model.requests[-1].at - model.requests[0].at < 60, "it waited out the retry-after"


@pytest.mark.parametrize("provider", [*THREE, "opencode"])
def test_a_side_chat_has_the_context_of_a_busy_thread(plane, box, start, model, provider):
    file = name()
    main = plane.wait(start(provider, Say("the plan is blue")))
    plane.tell(main, script(hold(file), Say("main goes on")))
    until_event(plane, main, "tool.started")
    side = plane.run(script(Say("it is blue")), provider=None, side_of=main["id"])
    assert (side["provider"], side["text"]) == (provider, "it is blue")
    assert "the plan is blue" in model.requests[-1].text
    plane.exec(box, f"touch /tmp/{file}")
    assert plane.output(plane.wait(main))["text"] == "main goes on"
    assert "it is blue" not in model.requests[-1].text


def test_after_an_emergency_stop_and_a_restart_a_side_chat_reaches_a_child_that_had_completed(plane, start):
    lead = plane.wait(start("claude", Say("begun")))
    child = plane.run("echo first", parent_id=lead["id"])
    plane.wait(lead)
    plane.post(f"/threads/{lead['id']}/emergency-stop")
    plane.tell(lead, script(Say("again")))
    plane.wait(lead)
    telling = Run(f"sandboxd thread tell {child['id']} 'echo second'")
    plane.run(script(telling, Say("sent")), provider=None, side_of=lead["id"])
    assert plane.output(plane.wait(child))["text"] == "second\n"


@pytest.mark.parametrize(("provider", "tool"), [("claude", "Agent"), ("codex", "spawn_agent")])
def test_the_setting_for_built_in_subagents(plane, start, model, provider, tool):
    for on in (False, True):
        plane.call("PUT", f"/settings/{provider}_subagents", json={"value": on})
        plane.wait(start(provider, Say("hello")))
        assert (tool in model.requests[-1].tools) == on


@pytest.mark.parametrize("provider", THREE)
def test_a_spent_budget_is_not_taken_for_a_bad_key(plane, start, provider):
    thread = plane.wait(start(provider, Run("true"), Run("true"), Say("too far"), budget_usd=0.0001))
    assert (thread["status"], thread["reason"]) == ("failed", "budget")


@pytest.fixture(scope="session")
def image_without_landlock(docker_client, sandbox_image):
    """It outlives the server, which keeps a spare of it."""
    source = docker_client.containers.create(sandbox_image)
    image = source.commit("sandboxd-test", f"no-landlock-{name()}", changes="ENV SANDBOXD_LANDLOCK=off")
    source.remove()
    yield docker_client.images.get(image.id).tags[0]
    docker_client.images.remove(image.id, force=True)


@pytest.mark.parametrize("landlock", [True, False])
def test_a_reviewer_cannot_change_the_workspace(plane, image_without_landlock, tmp_path, landlock):
    image = None if landlock else image_without_landlock
    project = plane.post("/projects", name=name(), repo=make_repository(tmp_path / "repo"), image=image)
    box = plane.post("/sandboxes", project=project["id"])["id"]
    steps = [Write("/workspace/new.txt", "x\n"), Run("cd /sandbox/workspace && rm README.md")]
    steps += [Run("true\n/bin/echo x >/workspace/AGENTS.md")]
    steps += [Write("new.txt", "x\n"), Run("echo x >> README.md; rm AGENTS.md; cat test_slugs.py"), Say("reviewed")]
    for reviewer in [plane.spawn(script(*steps), p, agent="reviewer", sandbox_id=box) for p in THREE]:
        assert plane.output(plane.wait(reviewer))["text"] == "reviewed"
        output = plane.events(reviewer, "tool.finished")[-1]["output"]
        assert "slugify" in output and "Permission denied" not in output
    if not landlock:
        assert plane.run("hello", provider="opencode", agent="reviewer", sandbox_id=box)["reason"] == "unenforceable"
    assert plane.exec(box, "git status --short --ignored && echo clean")["stdout"] == "clean\n"
    plane.delete(f"/sandboxes/{box}", force=True)


def test_turns_outlive_a_kill_of_the_server_in_mid_reply(plane, start, model):
    parent = start("shell")
    stalls = {provider: name() for provider in THREE}
    children = [
        plane.spawn(script(Run("echo once"), Say("first half, second half", stall=stall)), p, parent_id=parent["id"])
        for p, stall in stalls.items()
    ]
    for child in children:
        plane.until_output(child, "first half")
    with closing(sqlite3.connect(plane.data_dir / "sandboxd.db")) as database:
        eventually(lambda: database.execute("SELECT count(*) FROM open_calls").fetchone() == (3,))
    plane.kill()
    for stall in stalls.values():
        model.release(stall)
    plane.start()
    for child in children:
        assert plane.wait(child)["status"] == "completed"
        assert plane.output(child)["text"] == "first half, second half"
        events = plane.events(child)
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        types = [event["type"] for event in events]
        assert [types.count(type) for type in ("tool.finished", "turn.settled", "failover")] == [1, 1, 0]
        calls = [event for event in events if event["type"] == "model.call"]
        (cut,) = [call for call in calls if call["cut"]]
        assert len(calls) == 3 and cut["estimated"] and cut["cost_usd"] > 0
    assert sorted(notice["child_id"] for notice in plane.events(parent, "notice")) == sorted(c["id"] for c in children)
