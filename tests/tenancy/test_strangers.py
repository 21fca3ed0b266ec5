"""What callers with no valid token can make the server hold."""

import resource
import socket
from contextlib import ExitStack, suppress

import pytest

from sandboxd.api.middleware.strangers import FAILURES_AT_ONCE
from sandboxd.server.connections import LARGEST_HEAD, MOST_ANONYMOUS
from tests.support.server import NOTHING_AHEAD, eventually
from tests.support.users import person


@pytest.fixture(scope="module")
def plane(start_module_server):
    return start_module_server({"sandbox": NOTHING_AHEAD})


def connect(plane):
    return socket.create_connection(("127.0.0.1", plane.port), timeout=60)


def test_a_large_body_is_not_read_before_its_token(plane):
    with connect(plane) as stranger:
        head = (
            b"POST /v1/threads HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 9000000\r\n\r\n"
        )
        stranger.sendall(head + b" " * 70_000)
        assert stranger.recv(100).startswith(b"HTTP/1.1 401")
    assert plane.tell(plane.spawn(provider="external"), "x" * 200_000)


def test_headers_are_bounded(plane):
    with connect(plane) as stranger, suppress(ConnectionError):
        stranger.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * LARGEST_HEAD)
        assert stranger.recv(100).startswith(b"HTTP/1.1 400")


def test_idle_connections_make_way_and_cut_nobodys_stream(plane):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MOST_ANONYMOUS), hard))
    root = plane.spawn(provider="external")
    with plane.http.stream("GET", f"/threads/{root['id']}/events") as events, ExitStack() as stack:
        idle = [stack.enter_context(connect(plane)) for _ in range(MOST_ANONYMOUS + 1)]
        assert idle[0].recv(1) == b""
        person(plane).get("/me")
        plane.archive(root)
        assert b"thread.archived" in events.read()


def test_guesses_are_throttled_and_a_valid_token_from_their_address_is_not(plane):
    newcomer, guesser = person(plane), plane.as_token("sbx_user_" + "0" * 48)
    assert {guesser.http.get("/me").status_code for _ in range(FAILURES_AT_ONCE - 10)} == {401}
    eventually(lambda: any(guesser.http.get("/me").status_code == 429 for _ in range(100)))
    assert newcomer.get("/me")["user"] == newcomer.name
