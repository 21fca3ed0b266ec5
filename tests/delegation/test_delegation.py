"""Threads that start threads, through the CLI in their sandbox or with their own tokens."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.server import eventually

SPAWN = "sandboxd thread spawn --provider shell"


@pytest.fixture(scope="module")
def server(start_module_server, database_env):
    return start_module_server({"limits": {"running": 2, "threads": 16}}, database_env)


@pytest.fixture(scope="module")
def box(server):
    return {"sandbox_id": server.post("/sandboxes")["id"]}


def everyone(tree):
    return [tree, *(member for child in tree["children"] for member in everyone(child))]


def test_a_child_shares_its_parents_folder_and_its_parent_is_done_only_after_it(server, box):
    lead = server.run(f"echo shared > note; {SPAWN} --title reader --prompt 'sleep 0.3; cat note'", **box)
    (child,) = server.children(lead)
    assert lead["text"].strip().endswith(child["id"])
    assert (child["status"], child["sandbox_id"], child["trace_id"]) == (
        "completed",
        lead["sandbox_id"],
        lead["trace_id"],
    )
    (notice,) = server.events(lead, "notice")
    assert (notice["child_id"], notice["status"], notice["answer"]) == (child["id"], "completed", "shared\n")
    assert lead["turn"] == 1, "a notice to a shell is recorded, never run"


def test_ten_children_give_ten_notices(server, box):
    lead = server.run(f'for i in $(seq 10); do {SPAWN} --prompt "echo $i" & done; wait', **box)
    assert sorted(int(notice["answer"]) for notice in server.events(lead, "notice")) == list(range(1, 11))


def test_two_waiting_parents_do_not_starve_their_children(server, box):
    root = server.spawn(provider="external")
    parents = [server.spawn(f"{SPAWN} --wait --prompt 'echo {n}'", parent_id=root["id"], **box) for n in (1, 2)]
    assert [server.wait(parent)["status"] for parent in parents] == ["completed", "completed"]


def test_threads_past_the_running_limit_wait_in_line_and_say_why(server, box):
    root = server.spawn(provider="external")
    first, _, third = (server.spawn("sleep 600", parent_id=root["id"], **box) for _ in range(3))
    assert third["status"] == "queued" and "limits.running" in third["waiting"]
    server.stop(first)
    assert server.thread(third)["status"] == "running"
    server.stop(root)


def test_a_fork_bomb_meets_the_trees_limits(server, box):
    server.exec(box["sandbox_id"], f"echo 'for i in 1 2 3; do {SPAWN} --prompt \"sh bomb\"; done' > bomb")
    lead = server.run("sh bomb", **box)
    members = everyone(server.get(f"/threads/{lead['id']}/tree"))
    assert len(members) == 16 and max(member["depth"] for member in members) <= 3
    assert any("limits.threads" in server.output(member)["text"] for member in members)


def test_nothing_of_a_tree_runs_after_a_stop_that_raced_its_spawns(server, box):
    lead = server.spawn(f"{SPAWN} --prompt 'while :; do {SPAWN} --prompt \"sleep 6004\"; done'", **box)
    eventually(lambda: len(everyone(server.get(f"/threads/{lead['id']}/tree"))) > 3)
    report = server.post(f"/threads/{lead['id']}/emergency-stop")
    members = everyone(server.get(f"/threads/{lead['id']}/tree"))
    assert {member["status"] for member in members} == {"stopped"}
    assert sorted(report["stopped"]) == sorted(member["id"] for member in members) and report["failed"] == []
    assert "6004" not in server.exec(lead, "ps -eo args")["stdout"]
    assert not server.output(lead)["complete"]
    assert server.refused("POST", "/threads", provider="shell", parent_id=lead["id"])["code"] == "stopped"
    assert server.refused("POST", f"/threads/{members[1]['id']}/emergency-stop")["code"] == "not_a_root"


def test_an_external_root_reads_each_notice_once(server, box):
    root = server.spawn(provider="external")
    assert (root["sandbox_id"], root["status"]) == (None, "idle")
    child = server.spawn("exit 2", parent_id=root["id"], **box)
    (notice,) = server.wait(root)["notices"]
    assert (notice["child_id"], notice["status"], notice["reason"]) == (child["id"], "failed", "exit")
    assert server.get(f"/threads/{root['id']}/wait", timeout=0.1)["notices"] == []

    server.tell(child, "true")
    server.post(f"/threads/{child['id']}/ack", turn=server.wait(child)["turn"])
    assert server.thread(root)["unread"] == 0


def test_an_external_thread_can_be_a_child_and_counts_against_the_depth(server, box):
    chain = [server.spawn(provider="external")]
    for _ in range(3):
        chain.append(server.spawn(provider="external", parent_id=chain[-1]["id"]))
    assert server.refused("POST", "/threads", provider="external", parent_id=chain[3]["id"])["code"] == "depth_limit"
    child = server.spawn("true", parent_id=chain[1]["id"], **box)
    assert [notice["child_id"] for notice in server.wait(chain[1])["notices"]] == [child["id"]]
    assert [server.thread(thread)["unread"] for thread in chain[:2]] == [0, 0]


def test_a_key_names_one_live_external_root(server):
    with ThreadPoolExecutor(8) as pool:
        roots = list(pool.map(lambda _: server.spawn(provider="external", key="my checkout"), range(8)))
    assert len({root["id"] for root in roots}) == 1 and sum(not root["reused"] for root in roots) == 1
    server.stop(roots[0])
    assert server.spawn(provider="external", key="my checkout")["id"] == roots[0]["id"]
    server.archive(roots[0])
    assert server.spawn(provider="external", key="my checkout")["id"] != roots[0]["id"]


def test_racing_retries_and_a_live_slug_give_one_thread(server, box):
    root = server.spawn(provider="external")
    body = {"provider": "shell", "prompt": "sleep 600", "parent_id": root["id"], **box}
    with ThreadPoolExecutor(8) as pool:
        retries = pool.map(
            lambda _: server.http.post("/threads", json=body, headers={"Idempotency-Key": "k"}), range(8)
        )
        slugs = pool.map(lambda _: server.http.post("/threads", json={**body, "slug": "job"}), range(8))
        assert {answer.status_code for answer in retries} == {201}
        assert sorted(answer.status_code for answer in slugs) == [200] * 7 + [201]
    assert len(server.children(root)) == 2
    server.stop(root)


def test_a_question_ends_its_parents_wait_and_tell_answers_it(server, box):
    lead = server.spawn(**box)
    agent = server.as_token(server.token_of(lead))
    asker = agent.spawn('echo "got $(sandboxd thread ask which?)"')
    assert agent.wait(asker)["question"] == "which?"
    other = agent.spawn("sleep 600")
    assert agent.get(f"/threads/{other['id']}/wait")["needs_answer"] == [asker["id"]]
    agent.tell(asker, "the blue one")
    assert agent.output(agent.wait(asker))["text"] == "got the blue one\n"
    server.stop(lead)


def test_killing_a_waiter_leaves_the_child_running(server, box):
    lead = server.spawn(**box)
    agent = server.as_token(server.token_of(lead))
    child = agent.spawn("until [ -e release ]; do sleep 0.05; done")
    with pytest.raises(httpx.ReadTimeout):
        agent.http.get(f"/threads/{child['id']}/wait", timeout=0.3)
    server.exec(lead, "touch release")
    assert server.wait(child)["status"] == "completed"


def test_a_threads_token_reaches_only_its_descendants(server, box):
    lead, stranger = server.spawn(**box), server.spawn(**box)
    child = server.spawn(parent_id=lead["id"], leaf=True)
    agent, leaf = (server.as_token(server.token_of(thread)) for thread in (lead, child))
    assert [thread["id"] for thread in agent.get("/threads")["items"]] == [child["id"]]
    assert leaf.get("/threads")["items"] == []
    for caller, method, path, body, status in [
        (agent, "GET", f"/threads/{stranger['id']}", {}, 404),
        (leaf, "POST", f"/threads/{lead['id']}/stop", {}, 404),
        (leaf, "POST", "/threads", {"provider": "shell"}, 403),
        (agent, "POST", "/threads", {"provider": "external"}, 403),
        (agent, "POST", "/threads", {"provider": "shell", "where": "local"}, 403),
        (agent, "POST", "/threads", {"provider": "shell", "parent_id": stranger["id"]}, 404),
        (agent, "POST", "/sandboxes", {}, 403),
        (agent, "POST", f"/sandboxes/{box['sandbox_id']}/exec", {"argv": ["true"]}, 403),
        (agent, "POST", f"/threads/{child['id']}/limits", {"budget_usd": 9}, 403),
        (agent, "POST", f"/threads/{child['id']}/permissions/1", {"allow": True}, 403),
        (agent, "POST", f"/threads/{child['id']}/emergency-stop", {}, 403),
    ]:
        assert caller.refused(method, path, **body)["status"] == status, (method, path, body)
    server.archive(lead)
    assert agent.refused("GET", "/me")["status"] == 401
