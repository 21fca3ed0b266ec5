"""Signing in, on two replicas that share PostgreSQL."""

import json
import sys

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.server import NOTHING_AHEAD, eventually
from tests.support.users import person

PUBLIC = "https://sandboxd.example.test"


@pytest.fixture(scope="module")
def replicas(start_module_server, postgres):
    env = {"SANDBOXD_DATABASE_URL": postgres.create_database()}
    return [start_module_server({"server": {"public_url": PUBLIC}, "sandbox": NOTHING_AHEAD}, env) for _ in range(2)]


@pytest.fixture(scope="module")
def send():
    """A request that carries only the headers given; the client's own jar is emptied."""
    with httpx.Client(trust_env=False, timeout=60) as client:

        def request(server, method, path, headers=None, body=None):
            client.cookies.clear()
            return client.request(method, server.url + path, headers=headers, json=body)

        yield request


def headers_of(signed_in):
    assert signed_in.status_code == 200, signed_in.text
    return {"Cookie": signed_in.headers["set-cookie"].partition(";")[0], "X-Sandboxd-Session": signed_in.json()["key"]}


@pytest.fixture
def session(replicas, send):
    return headers_of(send(replicas[0], "POST", "/console/session", body={"token": f" {replicas[0].token}\r\n"}))


def feeds(server, session, origin=None):
    return connect(
        f"{server.url.replace('http', 'ws')}/console/feeds",
        origin=origin or server.url,
        subprotocols=["sandboxd", session["X-Sandboxd-Session"]],
        additional_headers={"Cookie": session["Cookie"]},
        proxy=None,
    )


def next_message(socket):
    return eventually(lambda: socket.recv(60))


def test_the_commands_link_works_once_and_its_session_on_every_replica(replicas, send, tmp_path):
    one, other = replicas
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f"#!{sys.executable}\nimport sys\nopen({str(opened)!r}, 'w').write(sys.argv[1])\n")
    browser.chmod(0o755)
    assert one.cli("console", env={"BROWSER": str(browser)}).returncode == 0
    address, ticket = opened.read_text().split("#ticket=")
    assert address == f"{one.url}/console/"

    assert one.as_token(ticket).refused("GET", "/me")["status"] == 401
    signed_in = send(other, "POST", "/console/session", body={"ticket": ticket})
    assert "HttpOnly" in (cookie := signed_in.headers["set-cookie"]) and "SameSite=strict" in cookie
    assert "Secure" not in cookie and one.token not in cookie + signed_in.text
    assert send(one, "POST", "/console/session", body={"ticket": ticket}).json()["code"] == "bad_ticket"
    for server in replicas:
        assert send(server, "GET", "/v1/me", headers_of(signed_in)).json()["user"] == "admin"


def test_with_no_browser_the_link_is_printed(replicas):
    thread = replicas[0].spawn(provider="external")
    printed = replicas[0].cli("console", thread["id"][:9], env={"BROWSER": "false", "TERM": ""}).stdout
    assert printed.startswith(f"{replicas[0].url}/console/threads/{thread['id']}#ticket=")


def test_the_cookie_is_secure_at_an_https_public_url(replicas, send):
    public = {"Host": "sandboxd.example.test", "Origin": PUBLIC}
    signed_in = send(replicas[0], "POST", "/console/session", public, {"token": replicas[0].token})
    assert "Secure" in signed_in.headers["set-cookie"]
    assert send(replicas[1], "GET", "/v1/me", headers_of(signed_in) | public).status_code == 200


def test_either_half_of_a_session_alone_is_nothing(replicas, send, session):
    for name, value in session.items():
        assert send(replicas[0], "GET", "/v1/me", {name: value}).status_code == 401
    assert send(replicas[0], "GET", "/v1/me", session | {"X-Sandboxd-Session": "guess"}).status_code == 401


@pytest.mark.parametrize(
    "stranger",
    [
        {"Host": "other.example.test"},
        {"Host": "["},
        {"Origin": "https://other.example.test"},
        {"Origin": "http://sandboxd.example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_other_hosts_and_origins_are_refused(replicas, send, session, stranger):
    server = replicas[0]
    assert send(server, "GET", "/console/", stranger).status_code == 403
    assert send(server, "POST", "/console/session", stranger, {"token": server.token}).status_code == 403
    assert send(server, "POST", "/v1/threads", session | stranger, {"provider": "external"}).status_code == 403
    if "Origin" in stranger:
        with pytest.raises(InvalidStatus, match="403"):
            feeds(server, session, stranger["Origin"])


def test_signing_out_ends_the_session_everywhere(replicas, send, session):
    assert send(replicas[0], "DELETE", "/console/session", session).status_code == 204
    assert send(replicas[1], "GET", "/v1/me", session).json()["code"] == "bad_session"


def test_feeds_show_only_ones_own_threads_and_end_with_the_token(replicas, send):
    one, other = replicas
    member = person(one)
    session = headers_of(send(one, "POST", "/console/session", body={"token": member.token}))
    foreign = one.spawn(provider="external")
    with feeds(other, session) as socket:
        for feed in ("log", "tree"):
            socket.send(json.dumps({"id": 1, "feed": feed, "thread": foreign["id"]}))
            assert next_message(socket).startswith('1\nerror: {"status": 404')
        socket.send(json.dumps({"id": 2, "feed": "roots"}))
        assert '"ids": []' in next_message(socket)
        own = member.spawn(provider="external")
        assert f'"ids": ["{own["id"]}"]' in next_message(socket)

        one.delete(f"/tokens/{member.token_id}")
        assert send(other, "GET", "/v1/me", session).status_code == 401
        with pytest.raises(ConnectionClosed):
            eventually(lambda: socket.recv(60) is None)


def test_following_another_users_log_is_audited_and_rendering_markdown_is_not(replicas, send, session):
    server = replicas[0]
    thread = person(server).spawn(provider="external")
    with feeds(server, session) as socket:
        socket.send(json.dumps({"id": 1, "feed": "log", "thread": thread["id"]}))
        assert "thread.created" in next_message(socket)
    assert send(server, "POST", "/console/markdown", session, {"texts": ["a"]}).json() == [[["p", {}, "a"]]]
    assert send(server, "POST", "/console/markdown", session, {"texts": ["a" * 100_001]}).status_code == 413
    recorded = {entry["action"]: entry["target"] for entry in server.get("/audit", user="admin")["items"]}
    assert recorded["follow_log"] == thread["id"] and "sign_in" in recorded and "render_markdown" not in recorded


def test_the_page_has_a_strict_policy_and_only_its_own_files(replicas, send):
    policy = send(replicas[0], "GET", "/console/threads/any").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "trusted-types 'none'" in policy and "unsafe" not in policy
    assert send(replicas[0], "GET", "/console/static/%2e%2e/errors.py").status_code == 404
