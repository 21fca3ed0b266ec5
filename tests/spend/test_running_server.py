"""Budgets and quotas under many calls at once, on real servers and sandboxes."""

import json
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd.scripted import Say, ScriptedModel, wire
from sandboxd.scripted.demo import make_repository
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually
from tests.support.users import person

CALL_USD = 0.36
CALLS = {
    "anthropic/v1/messages": {"model": "claude-sonnet-5-6", "max_tokens": 36_000},
    "openai/v1/responses": {"model": "gpt-6.2-sol", "max_output_tokens": 36_000},
    "openai/v1/chat/completions": {"model": "gpt-6.2-sol", "max_completion_tokens": 36_000},
}
POSTER = """
import os, re, subprocess, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
config = subprocess.run(["git", "config", "--list"], capture_output=True, text=True).stdout
url = re.search(r"url[.](http://[^/]+)", config)[1] + "/models/" + sys.argv[1]
def post(_):
    request = urllib.request.Request(url, sys.argv[2].encode(), {"x-api-key": os.environ["SANDBOXD_TOKEN"]})
    try:
        return len(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read())
    except OSError as error:
        return error.read().decode() if hasattr(error, "read") else error
print(*set(ThreadPoolExecutor(300).map(post, range(int(sys.argv[3])))))
"""


def posting(times, path="anthropic/v1/messages", then="sleep 600", **fields):
    """A command that makes the same model call many times at once."""
    body = json.dumps(CALLS[path] | {"stream": True} | fields)
    return shlex.join(["python3", "-c", POSTER, path, body, str(times)]) + f"; {then}"


@pytest.fixture(scope="module")
def own_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(own_model):
    """Each reply costs CALL_USD, and stalls halfway until `finish()`."""
    name = uuid.uuid4().hex
    own_model.requests.clear()
    own_model.usage = wire.Usage(input=0, cached=0, output=36_000)
    own_model.rules[:] = [lambda _: Say("a slow reply", stall=name)]
    own_model.finish = lambda: own_model.release(name)
    yield own_model
    own_model.finish()


@pytest.fixture(scope="module")
def plane(start_module_server, own_model):
    return start_module_server({"upstreams": upstreams(own_model)}, KEY_ENV)


@pytest.fixture(scope="module")
def replicas(start_module_server, own_model, postgres):
    env = {**KEY_ENV, "SANDBOXD_DATABASE_URL": postgres.create_database()}
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: start_module_server({"upstreams": upstreams(own_model)}, env), range(2)))


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("spend") / "repo")


def new_project(server, repo):
    return server.post("/projects", name=uuid.uuid4().hex, repo=str(repo))["name"]


def until_waiting(server, thread, words):
    eventually(lambda: words in (server.thread(thread)["waiting"] or ""), what=f"a wait for {words!r}")


def charges(server, threads):
    return [event["cost_usd"] for thread in threads for event in server.events(thread, "model.call")]


@pytest.mark.parametrize(("path", "times"), list(zip(CALLS, (300, 20, 20), strict=True)))
def test_calls_at_once_pass_a_budget_by_one_call_and_halt_the_thread(plane, model, repo, path, times):
    thread = plane.spawn(posting(times, path), project=new_project(plane, repo), budget_usd=1)
    until_waiting(plane, thread, f"the $1.00 budget of thread {thread['id']}")
    eventually(lambda: len(model.requests) == 3)
    model.finish()
    ended = plane.wait(thread)
    assert (ended["status"], ended["reason"], ended["waiting"]) == ("failed", "budget", None)
    assert (charges(plane, [thread]), len(model.requests)) == (pytest.approx([CALL_USD] * 3), 3)
    assert "waits for others" in plane.events(thread, "turn.waiting")[-1]["why"]


def test_calls_with_no_limit_reserve_the_models_maximum_and_go_on_when_there_is_room(plane, model, repo):
    model.usage = wire.Usage()
    command = posting(5, "openai/v1/responses", "true", max_output_tokens=None)
    thread = plane.spawn(command, project=new_project(plane, repo), budget_usd=1)
    until_waiting(plane, thread, "$1.00 budget")
    eventually(lambda: len(model.requests) == 1)
    assert plane.cli("thread", "raise", thread["id"], "--budget", "2").returncode == 0
    until_waiting(plane, thread, "$2.00 budget")
    eventually(lambda: len(model.requests) == 2)
    model.finish()
    assert (plane.wait(thread)["status"], len(charges(plane, [thread]))) == ("completed", 5)


def test_a_killed_servers_calls_are_charged_once_and_their_reservations_end(plane, model, repo):
    thread = plane.spawn(posting(20, then="true"), project=new_project(plane, repo), budget_usd=1)
    until_waiting(plane, thread, "$1.00 budget")
    eventually(lambda: len(model.requests) == 3)
    plane.kill()
    plane.start()
    plane.wait(thread)
    model.finish()
    eventually(lambda: len(charges(plane, [thread])) >= 3)
    plane.tell(thread, posting(1, then="true"))
    assert plane.wait(thread)["status"] == "completed"
    calls = plane.events(thread, "model.call")
    assert [(call["cut"], call["cost_usd"] > 0) for call in calls] == [(True, True)] * 3 + [(False, True)]


@pytest.mark.parametrize("kind", ["user", "project"])
def test_a_monthly_quota_holds_across_trees_and_replicas(replicas, model, repo, kind):
    first, project = replicas[0], new_project(replicas[0], repo)
    member = person(first, projects=[project])
    members = [member, member if kind == "user" else person(first, projects=[project])]
    name = member.name if kind == "user" else project
    first.call("PATCH", "/quotas", json={kind: name, "monthly_usd": 1})
    threads = [
        replica.as_token(each.token).spawn(posting(20), project=project)
        for replica, each in zip(replicas, members, strict=True)
    ]
    for thread in threads:
        until_waiting(first, thread, f"the $1.00 monthly quota of {kind} {name}")
    eventually(lambda: len(model.requests) == 3)
    model.finish()
    for ended in map(first.wait, threads):
        assert (ended["status"], ended["reason"]) == ("failed", "budget") and "quota set" in ended["detail"]
    assert (charges(first, threads), len(model.requests)) == (pytest.approx([CALL_USD] * 3), 3)


def test_sixteen_children_with_long_contexts_call_side_by_side(plane, model):
    """On the default models and budget, each with about 150,000 tokens and the output limit that its harness sets."""
    model.usage = wire.Usage(input=150_000, cached=0)
    context = "def total(items):  # Add up the prices of everything in the basket.\n    return sum(items)\n" * 6500
    lead = plane.spawn(provider="external")
    boxes = [plane.post("/sandboxes")["id"] for _ in range(2)]
    top = plane.spawn(parent_id=lead["id"], sandbox_id=boxes[0])
    providers = ["claude", "pi"] * 3 + ["codex"] * 10
    model.rules.insert(0, lambda request: None if "goes on." in request.text else Say("read"))
    children = [
        plane.spawn(context, provider, parent_id=top["id"], sandbox_id=boxes[number % 2])
        for number, provider in enumerate(providers)
    ]
    try:
        for ended in map(plane.wait, children):
            assert ended["status"] == "completed", (ended["provider"], ended["reason"], ended["detail"])
        for number, child in enumerate(children):
            plane.tell(child, f"child {number} goes on.")
        for number in range(16):  # No reply ends meanwhile.
            assert len(model.wait(f"child {number} goes on.", 120).text) > 500_000
    finally:
        plane.archive(lead)


def test_a_project_allows_the_vendors_web_tools(plane, model, repo):
    model.finish()
    project = new_project(plane, repo)
    command = posting(1, then="true", tools=[{"type": "web_fetch_20260209", "name": "web_fetch"}])
    thread = plane.run(command, project=project)
    assert f"sandboxd project set {project} --web-tools" in thread["text"] and not model.requests
    assert "web tools" in plane.cli("project", "set", project, "--web-tools").stdout
    plane.tell(thread, command)
    plane.wait(thread)
    assert [request.body["tools"][0]["max_uses"] for request in model.requests] == [10]


def test_a_pause_refuses_a_threads_new_connections(plane, repo):
    """The host is not allowed either, so nothing is dialled whatever the answer."""
    project = new_project(plane, repo)
    fetch = "curl -sS http://site.example.test/"
    thread = plane.spawn(f"echo up; until {fetch} | grep 'has paused'; do sleep 0.1; done", project=project)
    plane.until_output(thread, "up")
    plane.post("/pause", project=project)
    assert plane.wait(thread)["status"] == "completed"
