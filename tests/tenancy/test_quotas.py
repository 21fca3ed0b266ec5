"""Quotas, pauses and each token's limits, on two replicas."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd.scripted import Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually
from tests.support.users import person


@pytest.fixture(scope="module")
def replicas(start_module_server, postgres, session_model):
    limits = {"streams": 3, "user_sandboxes": 1}
    config = {"upstreams": upstreams(session_model), "limits": limits, "sandbox": {"spares": 1}}
    env = {**KEY_ENV, "SANDBOXD_DATABASE_URL": postgres.create_database(), "SANDBOXD_SECRETS_KEY": "k" * 32}
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: start_module_server(config, env), range(2)))


def test_a_sandbox_quota_is_exact_and_holds_up_nobody_else(replicas):
    first, _ = replicas
    member = person(first)
    eventually(lambda: [s for s in first.get("/sandboxes", spares=True)["items"] if s["state"] == "ready"])
    with ThreadPoolExecutor() as pool:
        threads = list(pool.map(lambda replica: replica.as_token(member.token).spawn("sleep 600"), replicas * 2))

    def waiting():
        return [t for t in map(member.thread, threads) if f"quota of user {member.name}" in (t["waiting"] or "")]

    queued = eventually(lambda: len(found := waiting()) == 3 and found)
    (running,) = eventually(lambda: [t for t in map(member.thread, threads) if t["status"] == "running"])
    assert [quota["awake"] for quota in member.get("/quotas")["items"] if quota["name"]] == [1]

    other = person(first).run("sandboxd thread spawn --provider shell --where fresh --prompt true 2>&1")
    assert "own ancestors hold all the sandboxes" in other["text"]
    for thread in queued[1:]:
        member.archive(thread)
    member.stop(running)
    eventually(lambda: member.thread(queued[0])["status"] == "running")
    assert member.get(f"/sandboxes/{running['sandbox_id']}")["state"] == "asleep"


def test_a_projects_quota_pause_and_spare(replicas, repo):
    first, second = replicas
    project = first.post("/projects", repo=str(repo), name="shop")
    first.call("PATCH", "/quotas", json={"project": "shop", "sandboxes": 1})
    one, other = (person(first, projects=["shop"]) for _ in range(2))
    running = one.spawn("echo up; sleep 600", project="shop")
    one.until_output(running, "up")

    def spares():
        found = first.get("/sandboxes", spares=True)["items"]
        return {s["id"] for s in found if s["project_id"] == project["id"] and not s["user"]}

    before = eventually(spares)
    second.call("PUT", "/projects/shop/secrets/DEPLOY_KEY", json={"value": "deploy-key"})
    eventually(lambda: one.exec(running, "printf %s $DEPLOY_KEY")["stdout"] == "deploy-key")
    eventually(lambda: not before & spares())

    queued = second.as_token(other.token).spawn("true", project="shop")
    eventually(lambda: "quota of project shop" in (other.thread(queued)["waiting"] or ""))
    first.post("/pause", project="shop")
    assert other.refused("POST", "/threads", provider="external", project="shop")["code"] == "paused"
    assert other.spawn(provider="external")
    other.archive(queued)


def test_pause_and_spend(replicas, model):
    member = person(replicas[0])
    thread = member.spawn(script(Say("slow answer", stall="paused-call")), provider="claude")
    model.wait_stalled("paused-call")
    for replica in replicas:  # Whichever holds the call, one of the two pauses is from the other replica.
        assert replica.cli("pause", "--user", member.name).returncode == 0
        assert member.refused("POST", "/threads", provider="shell", prompt="true")["code"] == "paused"
        assert member.refused("POST", "/sandboxes")["code"] == "paused"
        assert member.wait(thread)["reason"] == "paused"
        assert member.events(thread, "model.call")[-1]["cut"]
        model.rules[:] = [lambda _: Say("slow answer", stall="paused-again")] if replica is replicas[0] else []
        model.rules.append(lambda _: Say("went on"))
        assert replica.cli("resume", "--user", member.name).returncode == 0
        if replica is replicas[0]:
            model.wait_stalled("paused-again")
    assert member.output(member.wait(thread))["text"] == "went on"
    model.release("paused-call")
    model.release("paused-again")

    (quota,) = [quota for quota in member.get("/quotas")["items"] if quota["name"]]
    assert quota["spent_usd"] == pytest.approx(member.thread(thread)["usage"]["cost_usd"])
    spent = replicas[1].cli("quota", "set", "--user", member.name, "--monthly-usd", quota["spent_usd"], "--json")
    assert json.loads(spent.stdout)["sandboxes"] == 1
    calls = len(model.requests)
    member.tell(thread, "more")
    refused = member.wait(thread)
    assert refused["reason"] == "budget" and "sandboxd quota set" in refused["detail"]
    assert member.refused("POST", "/threads", provider="claude", prompt="hi")["code"] == "budget"
    assert len(model.requests) == calls


def test_streams_of_one_token(replicas):
    first, second = replicas
    member = person(first)
    root = member.spawn(provider="external")
    path = f"/threads/{root['id']}/events"
    with ExitStack() as held:
        streams = [held.enter_context(member.http.stream("GET", path)) for _ in range(3)]
        assert member.refused("GET", f"/threads/{root['id']}/wait")["code"] == "streams"
        url, headers = f"ws://127.0.0.1:{first.port}/v1", {"Authorization": f"Bearer {member.token}"}
        with (
            pytest.raises(InvalidStatus, match="429"),
            connect(f"{url}/sandboxes/any/process", additional_headers=headers, proxy=None),
        ):
            pass
        assert member.thread(root) and first.events(root)
        streams[0].close()
        eventually(lambda: member.http.get(path, params={"follow": False}).is_success)
        second.delete(f"/tokens/{member.token_id}")
        with pytest.raises(Exception, match="incomplete"):
            streams[1].read()


def test_a_pause_outlasts_a_restart_and_a_flood_is_one_tokens_own(start_server):
    server = start_server({"limits": {"requests_per_second": 0.01, "request_burst": 20}})
    operator, flooder = person(server, "operator"), person(server)
    operator.post("/pause", all=True)
    server.kill()
    server.start()
    assert server.refused("POST", "/threads", provider="external")["code"] == "paused"
    assert operator.name in server.cli("quota", "list").stdout.splitlines()[1]

    answers = [flooder.http.get("/me") for _ in range(22)]
    assert [answer.status_code for answer in answers] == [200] * 20 + [429] * 2
    assert answers[-1].json()["code"] == "rate" and answers[-1].headers["retry-after"]
    operator.post("/resume", all=True)
    assert server.spawn(provider="external")
