"""Users, tokens, roles and the audit log."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from tests.support.server import SAY_TOKEN, eventually, token_in
from tests.support.users import person, with_new_token


def test_a_user_from_the_command_line(server):
    assert server.cli("user", "add", "Cli.User").returncode == 0
    token = server.cli("token", "create", "--user", "cli.user", "--label", "laptop").stdout.strip()
    (listed,) = json.loads(server.cli("token", "list", "--json", token=token).stdout)
    assert (listed["user"], listed["label"]) == ("cli.user", "laptop")
    with closing(sqlite3.connect(f"file:{server.data_dir}/sandboxd.db?mode=ro", uri=True)) as database:
        assert token not in str(database.execute("SELECT * FROM tokens").fetchall())
    assert server.cli("token", "revoke", listed["id"][:10], token=token).returncode == 0
    assert server.as_token(token).refused("GET", "/me")["code"] == "bad_token"
    assert server.cli("user", "set", "cli.user", "--role", "operator", "--transcripts").returncode == 0
    assert "operator, reads transcripts" in server.cli("user", "list").stdout
    assert "role=operator" in server.cli("audit", "--target", "cli.user", "--since", "1h").stdout


def test_refusals(server):
    member = person(server)
    assert server.refused("POST", "/users", name=member.name.upper())["code"] == "user_exists"
    assert server.refused("POST", "/users", name="Admin")["code"] == "reserved_name"
    assert server.refused("PATCH", f"/users/{member.name}", reads_transcripts=True)["code"] == "not_an_operator"
    assert member.refused("PATCH", f"/users/{member.name}", role="admin")["code"] == "admin_only"
    assert member.refused("POST", "/tokens", days=91)["code"] == "token_life"
    member.post("/tokens")
    assert len({token["expires_at"] for token in member.get("/tokens")["items"]}) == 1
    for _ in range(198):
        member.post("/tokens")
    assert member.refused("POST", "/tokens", label="one more")["code"] == "token_limit"


@pytest.fixture(scope="module")
def busy(server):
    """A member with a thread that runs until it is stopped."""
    member = person(server)
    member.work = member.spawn('echo "token=$SANDBOXD_TOKEN"; sleep 600', title="confidential")
    member.until_output(member.work, "\n")
    yield member
    server.archive(member.work)


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_the_end_of_a_token_ends_what_it_has_open(server, busy, how):
    client = with_new_token(server, busy.name, **({"days": 2.5 / 86400} if how == "expired" else {}))
    thread, headers = busy.work, {"Authorization": f"Bearer {client.token}"}
    url = f"ws://127.0.0.1:{server.port}/v1/sandboxes/{thread['sandbox_id']}/process"
    with (
        ThreadPoolExecutor() as pool,
        client.http.stream("GET", f"/threads/{thread['id']}/events") as events,
        connect(url, additional_headers=headers, proxy=None) as socket,
    ):
        waiting = pool.submit(client.http.get, f"/threads/{thread['id']}/wait", params={"timeout": 100})
        socket.send(json.dumps({"argv": ["sh", "-c", "echo up; exec sleep 601"]}))
        socket.recv(30)
        if how == "revoked":
            server.delete(f"/tokens/{client.token_id}")
        assert waiting.result(30).status_code == 401
        with pytest.raises(httpx.RemoteProtocolError):
            events.read()
        with pytest.raises(ConnectionClosedError, match="1008"):
            list(socket)
    eventually(lambda: busy.exec(thread, "grep -l '60[1]' /proc/[0-9]*/cmdline")["stdout"] == "")
    assert busy.thread(thread)["status"] == "running"


def test_an_operator_reads_only_with_the_grant(server, busy):
    operator, path = person(server, "operator"), f"/threads/{busy.work['id']}"
    assert operator.get(path)["status"] == "running"
    for seen in (path, f"{path}/tree", f"{path}/trace", "/threads", "/top", "/audit", "/sandboxes"):
        assert "confidential" not in json.dumps(operator.get(seen)), seen
    assert operator.get("/threads", run=busy.work["run"])["items"] == [], "a stem would confirm the prompt's start"
    assert operator.refused("POST", "/threads", provider="shell", prompt="true")["status"] == 403
    server.call("PATCH", f"/users/{operator.name}", json={"reads_transcripts": True})
    assert operator.output(busy.work)["text"] == "token=***\n", "a reader must not get the thread's powers"
    with operator.http.stream("GET", f"{path}/events") as events:
        server.call("PATCH", f"/users/{operator.name}", json={"reads_transcripts": False})
        with pytest.raises(httpx.RemoteProtocolError):
            events.read()
    requests = [entry["request"] for entry in server.get("/audit", user=operator.name)["items"]]
    assert f"GET /v1{path}/output" in requests


def test_the_audit_log_has_deeds_and_no_text(server, busy):
    busy.exec(busy.work, "echo confidential")
    busy.refused("DELETE", f"/tokens/{busy.token}")
    busy.refused("POST", "/pause", all=True)
    (refused,) = eventually(lambda: server.get("/audit", user=busy.name, action="pause")["items"])
    assert (refused["status"], refused["token_id"]) == (403, busy.token_id)
    entries = server.get("/audit", user=busy.name)["items"]
    deeds = {(entry["action"], entry["target"]) for entry in entries}
    assert {("spawn", busy.work["id"]), ("execute", busy.work["sandbox_id"])} <= deeds
    assert not [word for word in ("confidential", "sleep", "sbx_") if word in json.dumps(entries)]


def test_disabling_ends_tokens_machines_and_trees(server):
    member = person(server)
    thread = member.spawn(f"{SAY_TOKEN}; sleep 600")
    member.until_output(thread, "\n")
    agent = server.as_token(token_in(member.output(thread)["text"]))
    member.exec(thread, "setsid sleep 600 >/dev/null 2>&1 &")
    machine = member.post("/hosts", name="laptop", folders=["/home/work"], providers=["shell"])
    assert agent.get("/me")["user"] == member.name

    server.call("PATCH", f"/users/{member.name}", json={"disabled": True})
    assert server.thread(thread)["status"] == "stopped"
    assert [client.refused("GET", "/me")["status"] for client in (member, agent)] == [401, 401]
    eventually(lambda: server.http.get(f"/sandboxes/{machine['id']}").status_code == 404)
    eventually(lambda: not server.containers(thread["sandbox_id"]), what="the end of her background job")
    assert server.volumes(thread["sandbox_id"])
    assert server.refused("POST", "/tokens", user=member.name)["code"] == "disabled"

    server.call("PATCH", f"/users/{member.name}", json={"disabled": False})
    assert member.refused("GET", "/me")["status"] == 401
    with_new_token(server, member.name).archive(thread)


def test_a_prefix_tells_nothing_of_anothers_sandbox(server, busy):
    sandbox_id = busy.work["sandbox_id"]
    assert busy.get(f"/sandboxes/{sandbox_id[:4]}")["id"] == sandbox_id
    refusal = person(server).refused("GET", f"/sandboxes/{sandbox_id[:10]}")
    assert refusal["status"] == 404 and sandbox_id not in refusal["detail"]
