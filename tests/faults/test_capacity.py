"""Full quotas and queues against the running server: nothing waits for ever, and nothing is awake for no reason."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD, eventually

FRESH_CHILD = "sandboxd thread spawn --provider shell --where fresh"
GATE = "until [ -e /tmp/go ]; do sleep 0.1; done"


def states(server):
    return [sandbox["state"] for sandbox in server.get("/sandboxes", limit=100)["items"]]


@pytest.mark.parametrize(
    ("config", "limit"),
    [({"limits": {"user_sandboxes": 2}}, "the quota of user admin"), ({"sandbox": {"max": 2}}, "sandbox.max")],
)
def test_two_leads_that_hold_every_sandbox_and_wait_for_children_both_end(start_server, config, limit):
    server = start_server(config)
    leads = [server.spawn(f"echo up; {GATE}; {FRESH_CHILD} --wait --prompt 'echo done'") for _ in range(2)]
    for lead in leads:
        server.until_output(lead, "up")
    for lead in leads:
        server.exec(lead, "touch /tmp/go")
    for lead in leads:
        server.wait(lead)
    refused, ran = sorted((server.children(lead)[0] for lead in leads), key=lambda child: child["status"] != "failed")
    assert (refused["status"], refused["reason"], ran["status"]) == ("failed", "sandbox_limit", "completed")
    assert limit in refused["detail"]


def test_a_sandbox_that_waits_behind_its_own_quota_does_not_stop_the_refill(start_server):
    server = start_server({"limits": {"user_sandboxes": 1}, "sandbox": {"spares": 1, "warm_harnesses": False}})

    def spares():
        listed = server.get("/sandboxes", spares=True)["items"]
        return [sandbox for sandbox in listed if sandbox["user"] is None and sandbox["state"] == "ready"]

    (first,) = eventually(spares)
    running, queued = server.spawn(GATE), server.spawn("true")
    assert running["sandbox_id"] == first["id"]
    eventually(spares, what="a new spare")
    assert server.thread(queued)["status"] == "queued"
    server.stop(queued)
    assert server.get(f"/sandboxes/{queued['sandbox_id']}")["state"] == "asleep"  # Nothing waits for it any more.


def test_a_child_that_holds_the_room_that_its_parent_needs_is_told_to_stop_asking(start_server):
    server = start_server({"sandbox": {"max": 1}})
    lead = server.run("true")
    child = server.spawn(f"echo up; {GATE}; sandboxd thread ask which", parent_id=lead["id"], where="fresh")
    server.until_output(child, "up")
    server.tell(lead, "echo awake")
    server.exec(child, "touch /tmp/go")
    server.until_output(lead, "awake")
    assert "its parent cannot wake to answer, since all 1 sandboxes are in use" in server.output(child)["text"]


def test_an_agent_that_ends_its_turn_with_a_question_open_sleeps_until_the_answer(start_server, model):
    config = {"upstreams": upstreams(model), "sandbox": {**NOTHING_AHEAD, "sleep_after_seconds": 1}}
    server = start_server(config, KEY_ENV)
    root = server.spawn(provider="external")
    steps = script(Run("sandboxd thread ask --timeout 1 'Which port?'"), Say("I will wait."))
    child = server.spawn(steps, provider="pi", parent_id=root["id"])
    eventually(lambda: server.events(child, "asked"), what="the question")
    eventually(lambda: states(server) == ["asleep"], what="its sleep")
    waiting = server.thread(child)
    assert (waiting["status"], waiting["question"], server.containers()) == ("queued", "Which port?", [])

    server.tell(child, script(Say("Port 8080 it is.")))
    assert server.wait(child)["status"] == "completed"
    assert server.output(child)["text"] == "Port 8080 it is."
    assert "I will wait." in model.requests[-1].text


def test_a_tree_starts_a_sandbox_only_for_a_thread_that_may_run(start_server):
    server = start_server({"limits": {"running": 2}, "sandbox": {"spares": 0}})
    root = server.spawn(provider="external")
    children = [server.spawn(f"echo up; {GATE}", parent_id=root["id"]) for _ in range(6)]
    for child in children[:2]:
        server.until_output(child, "up")
    assert sorted(states(server)) == ["asleep"] * 4 + ["ready"] * 2
    server.exec(children[0], "touch /tmp/go")
    server.until_output(children[2], "up")
    assert states(server).count("asleep") == 3


def test_edits_of_one_project_at_once_each_raise_its_revision(start_server, postgres_url):
    import psycopg

    server = start_server({"sandbox": {"spares": 0}}, {"SANDBOXD_DATABASE_URL": postgres_url})
    server.post("/projects", repo="https://git.example.test/acme/shop")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: server.call("PATCH", "/projects/shop", json={"setup": f"echo {n}"}), range(24)))
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT revision FROM projects").fetchone() == (24,)
