"""What ends with a token."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.server import NOTHING_AHEAD, eventually
from tests.support.users import person, with_new_token


@pytest.fixture(scope="module")
def plane(start_module_server, database_env):
    return start_module_server({"sandbox": NOTHING_AHEAD}, database_env)


def works(client):
    return client.http.get("/me").is_success


def test_tokens_end_with_the_token_that_made_them(plane):
    first = person(plane)
    apart = with_new_token(plane, first.name)
    brief = with_new_token(plane, person(plane, "admin").name)
    second = with_new_token(first, first.name)
    third = with_new_token(second, first.name)
    assert {token["id"]: token["made_by"] for token in apart.get("/tokens")["items"]}[third.token_id] == second.token_id

    assert apart.delete(f"/tokens/{first.token_id}")["also_revoked"] == [second.token_id, third.token_id]
    assert [works(client) for client in (first, second, third, apart)] == [False, False, False, True]

    # An administrator's chain crosses users, and passes through a token that has expired.
    expiring = with_new_token(brief, brief.name, days=1.5 / 86400)
    last = with_new_token(expiring, first.name)
    eventually(lambda: not works(expiring))
    with_new_token(plane, brief.name)
    assert works(last)
    plane.delete(f"/tokens/{brief.token_id}")
    assert not works(last) and works(apart)


def test_no_token_slips_past_a_revocation(plane):
    for _ in range(5):
        stolen = person(plane)
        with ThreadPoolExecutor(8) as pool:
            for number in range(12):
                if number == 4:
                    pool.submit(plane.delete, f"/tokens/{stolen.token_id}")
                pool.submit(stolen.http.post, "/tokens", json={})
        assert plane.get("/tokens", user=stolen.name)["items"] == []


def test_a_machine_ends_with_the_token_that_joined_it(plane):
    first = person(plane)
    other = with_new_token(plane, first.name)
    gone, kept = (each.post("/hosts", name="laptop", folders=["/w"], providers=["shell"]) for each in (first, other))
    plane.delete(f"/tokens/{first.token_id}")
    dials = [plane.as_token(each["credential"]).http.get(f"/links/{each['id']}/bundle") for each in (gone, kept)]
    assert [dial.status_code for dial in dials] == [401, 200]
    assert other.post("/hosts", id=gone["id"], name="laptop", folders=["/w"], providers=["shell"])["id"] == gone["id"]


@pytest.mark.parametrize("how", ["signs out", "signs in again"])
def test_a_sessions_streams_end_when_its_browser(plane, how):
    member = person(plane)
    thread = member.spawn(provider="external")
    with httpx.Client(base_url=plane.url, trust_env=False, timeout=60) as browser:
        key = browser.post("/console/session", json={"token": member.token}).json()["key"]
        browser.headers["X-Sandboxd-Session"] = key
        with browser.stream("GET", f"/v1/threads/{thread['id']}/events") as events:
            method = "DELETE" if how == "signs out" else "POST"
            assert browser.request(method, "/console/session", json={"token": member.token}).is_success
            with pytest.raises(httpx.RemoteProtocolError):
                events.read()
    assert works(member)


def test_a_request_in_flight_at_a_kill_is_in_the_audit_log(plane):
    member = person(plane)
    sandbox_id = member.post("/sandboxes")["id"]
    with ThreadPoolExecutor() as pool:
        pool.submit(member.exec, sandbox_id, "touch begun; sleep 600")
        eventually(lambda: plane.exec(sandbox_id, "test -e begun")["exit_code"] == 0)
        plane.kill()
    entries = plane.start().get("/audit", user=member.name)["items"]
    found = [(entry["action"], entry["target"], entry["status"]) for entry in entries]
    assert found == [("execute", sandbox_id, None), ("create_sandbox", sandbox_id, 201)]
