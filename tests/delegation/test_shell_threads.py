"""The contract's REST calls, on the shell provider and both databases."""

import json

import pytest

from tests.support.server import eventually


@pytest.fixture(scope="module")
def server(start_module_server, database_env):
    return start_module_server({"upstreams": {"anthropic": {"api_key_env": "KEY"}}}, {"KEY": "fake", **database_env})


@pytest.fixture(scope="module")
def box(server):
    return {"sandbox_id": server.post("/sandboxes")["id"]}


def test_a_root_gets_a_sandbox_and_archiving_removes_it(server):
    spawned = server.spawn("echo out; echo err >&2", title="first")
    assert spawned["status"] == "queued" and spawned["where"] == "fresh"
    thread = server.wait(spawned)
    assert (thread["status"], thread["reason"], thread["title"]) == ("completed", None, "first")
    output = server.output(thread)
    assert sorted(output["text"].split()) == ["err", "out"] and output["complete"]
    events = server.events(thread)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert len(server.containers(thread["sandbox_id"])) == 1

    assert server.archive(thread)["status"] == "archived"
    assert not server.containers(thread["sandbox_id"]) and not server.volumes(thread["sandbox_id"])
    assert server.output(thread)["text"] == output["text"]
    assert server.refused("POST", f"/threads/{thread['id']}/messages", text="true")["code"] == "archived"


def test_a_failed_command_fails_its_turn_and_the_next_message_starts_another(server, box):
    thread = server.run("echo partial; exit 3", **box)
    assert (thread["status"], thread["reason"], thread["text"]) == ("failed", "exit", "partial\n")
    assert not server.output(thread)["complete"]
    server.tell(thread, "true")
    assert server.wait(thread)["status"] == "completed"
    assert server.output(thread)["text"] == ""
    turns = server.get(f"/threads/{thread['id']}/turns")["items"]
    assert [(turn["number"], turn["status"]) for turn in turns] == [(2, "completed"), (1, "failed")]


def test_messages_to_a_busy_shell_run_in_order(server, box):
    thread = server.spawn("sleep 0.3; echo 0 > order", **box)
    for number in (1, 2, 3):
        server.tell(thread, f"echo {number} >> order; cat order")
    assert server.output(server.wait(thread))["text"] == "0\n1\n2\n3\n"


def test_a_thread_with_no_prompt_is_idle_and_a_wait_runs_out(server, box):
    thread = server.spawn(**box)
    seen = server.get(f"/threads/{thread['id']}/wait", timeout=0.1)
    assert (seen["status"], seen["done"]) == ("idle", False)


def test_a_dropped_stream_resumes_with_every_event_once(server, box):
    thread = server.spawn("for i in $(seq 300); do echo $i; sleep 0.005; done", **box)
    seen = []
    while not seen or seen[-1]["type"] != "turn.settled":
        headers = {"Last-Event-ID": str(seen[-1]["seq"])} if seen else {}
        with server.http.stream("GET", f"/threads/{thread['id']}/events", headers=headers) as stream:
            events = (json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: "))
            for _, event in zip(range(7), events, strict=False):
                seen.append(event)
                if event["type"] == "turn.settled":
                    break
    assert seen == server.events(thread)
    assert "".join(event["text"] for event in seen if event["type"] == "output").split() == list(
        map(str, range(1, 301))
    )


def test_odd_characters_are_stored_and_streamed_as_one_line(server, box):
    thread = server.run(r"printf 'a\342\200\250b\000c'", title="nul\0and\u2028", **box)
    assert thread["text"] == "a\u2028b\0c" and thread["title"] == "nul\0and\u2028"
    assert server.http.get(f"/threads/{thread['id']}/events?follow=false").text.isascii()


def test_a_repeated_request_takes_effect_once(server, box):
    def send(path, key, **body):
        return server.http.post(path, json=body, headers={"Idempotency-Key": key})

    first, second = (send("/threads", "k1", provider="shell", **box) for _ in range(2))
    assert (first.status_code, second.status_code, first.json()["id"]) == (201, 201, second.json()["id"])
    path = f"/threads/{first.json()['id']}/messages"
    assert [send(path, "k2", text="echo once").status_code for _ in range(2)] == [202, 202]
    assert server.wait(first.json())["turn"] == 1
    assert send(path, "k2", text="echo other").json()["code"] == "idempotency_key_reused"


def test_lists_are_paged_and_ids_may_be_short(server, box):
    root = server.spawn(provider="external")
    children = [server.spawn(parent_id=root["id"], **box)["id"] for _ in range(5)]
    listed, cursor = [], {}
    while cursor is not None:
        page = server.get("/threads", parent_id=root["id"][3:11], limit=2, **cursor)
        listed += [thread["id"] for thread in page["items"]]
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert listed == children[::-1]


def test_stop_ends_background_jobs_and_spares_a_sibling(server, box):
    sibling = server.run("sleep 6001 & echo started", **box)
    thread = server.spawn("setsid sleep 6002 & trap '' TERM; echo up; sleep 6002", **box)
    server.until_output(thread, "up")
    assert server.stop(thread)["status"] == "stopped"
    processes = server.exec(thread, "ps -eo args")["stdout"]
    assert "sleep 6002" not in processes and "sleep 6001" in processes
    server.stop(sibling)
    assert "sleep 6001" not in server.exec(thread, "ps -eo args")["stdout"]


def test_a_timeout_fails_the_thread_and_only_a_person_goes_on(server, box):
    thread = server.run("echo begun; sleep 6003", timeout=1.5, **box)
    assert (thread["status"], thread["reason"]) == ("failed", "timeout")
    assert len(server.events(thread, "limit.warning")) == 1
    eventually(lambda: "sleep 6003" not in server.exec(thread, "ps -eo args")["stdout"])
    server.post(f"/threads/{thread['id']}/limits", timeout=600)
    server.tell(thread, "echo again")
    assert server.wait(thread)["status"] == "completed"


def test_exec_runs_in_the_workspace_with_a_trace(server, box):
    result = server.exec(box["sandbox_id"], 'pwd; echo "$TRACEPARENT" >&2; exit 4')
    assert (result["exit_code"], result["stdout"], len(result["stderr"])) == (4, "/workspace\n", 56)
    caller = f"00-{'a' * 32}-{'b' * 16}-00"
    show = {"url": f"/sandboxes/{box['sandbox_id']}/exec", "json": {"argv": ["printenv", "TRACEPARENT"]}}
    kept, fresh = (server.http.post(**show, headers={"traceparent": sent}).json()["stdout"] for sent in (caller, "x"))
    assert (kept, len(fresh)) == (f"{caller}\n", 56)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ({"provider": "claud"}, "unknown_provider", "claude"),
        ({"provider": "claude", "model": "sonet"}, "unknown_model", "sonnet"),
        ({"provider": "shell", "project": "nowhere"}, "unknown_project", "project add"),
        ({"provider": "shell", "ref": "main"}, "no_project", "--project"),
        ({"provider": "shell", "parent_id": "th-0000"}, "unknown_thread", "th-0000"),
        ({"provider": "shell", "where": "shared"}, "where", "fresh"),
        ({"provider": "shell", "promt": "x"}, "invalid_request", "promt"),
        ({"provider": "shell", "prompt": "x" * (2 * 2**20 + 1)}, "too_large", "limits.message"),
        ({"provider": "shell", "prompt": "x" * (17 * 2**20)}, "too_large", "limits.request"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_starts_nothing(server, body, code, words):
    before = server.get("/threads", limit=1)["items"]
    problem = server.refused("POST", "/threads", **body)
    assert problem["code"] == code and words in problem["detail"]
    assert [thread["id"] for thread in server.get("/threads", limit=1)["items"]] == [thread["id"] for thread in before]
