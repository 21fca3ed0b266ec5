"""Threads' tokens, the signing key, and what one replica may ask of another."""

import re

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd.control.auth import keys
from sandboxd.control.links import relay_access
from sandboxd.control.links.relay_access import BORROWER, Borrower
from sandboxd.errors import Conflict
from sandboxd.rules.access import Principal
from sandboxd.store import replicas, settings
from sandboxd.store.backends.postgres import PostgresStore
from tests.support.server import SAY_TOKEN, eventually, token_in
from tests.support.users import person, with_new_token


def works(server, token):
    return server.as_token(token).http.get("/me").is_success


@pytest.mark.parametrize("how", ["revoked", "disabled", "saved", "quoted"])
def test_a_threads_token_that_may_have_got_out_works_only_in_its_sandbox(server, how):
    member = person(server)
    thread = member.run(SAY_TOKEN)
    copied = token_in(thread["text"])
    assert works(server, copied)
    if how == "revoked":
        server.delete(f"/tokens/{with_new_token(server, member.name).token_id}")
    elif how == "disabled":
        for disabled in (True, False):
            server.call("PATCH", f"/users/{member.name}", json={"disabled": disabled})
        member = with_new_token(server, member.name)
    elif how == "saved":
        member.delete(f"/sandboxes/{thread['sandbox_id']}")
    else:
        member.spawn(provider="external", title=copied)
    eventually(lambda: not works(server, copied))

    member.tell(thread, SAY_TOKEN)
    assert works(server, token_in(member.output(member.wait(thread))["text"])) and not works(server, copied)
    assert member.exec(thread, f"SANDBOXD_TOKEN={copied} sandboxd thread list")["exit_code"] == 0
    member.archive(thread)


def test_a_sandbox_cannot_choose_its_address_in_the_audit_log(server):
    call = 'curl -s -X POST -H "Authorization: Bearer $SANDBOXD_TOKEN" -H "X-Forwarded-For: 192.0.2.7"'
    thread = server.run(f"{call} $SANDBOXD_URL/v1/threads/$SANDBOXD_THREAD_ID/stop")
    assert server.get("/audit", target=thread["id"], action="stop")["items"][0]["address"] == thread["sandbox_id"]
    server.archive(thread)


@pytest.fixture
async def store(postgres_url, monkeypatch):
    monkeypatch.delenv(keys.KEY_VARIABLE, raising=False)
    await (opened := PostgresStore(postgres_url)).open()
    yield opened
    await opened.close()


async def test_the_signing_key_outlives_a_change_of_what_wraps_it(store, tmp_path, monkeypatch):
    async def signature(admin_token):
        return (await keys.load_signer(store, tmp_path, admin_token)).sign("link", "sb-1")

    first = await signature("one")
    monkeypatch.setenv(keys.KEY_VARIABLE, "k" * 32)
    assert [await signature(token) for token in ("one", "two")] == [first, first]
    for candidate in re.findall(r"[0-9a-f]{32,}", str(await store.read(settings.all_in, settings.SYSTEM))):
        assert keys.Signer(candidate).sign("link", "sb-1") != first

    monkeypatch.setenv(keys.KEY_VARIABLE, "lost" * 8)
    assert await signature("two") != first
    monkeypatch.delenv(keys.KEY_VARIABLE)
    monkeypatch.setattr(keys, "_PATIENCE_SECONDS", 0)
    await store.write(lambda tx: tx.execute(replicas.replicas.insert().values(id="rp-other", seen_at=2**40)))
    with pytest.raises(Conflict, match="give every replica the same"):
        await signature("three")


async def test_the_relay_refuses_what_the_api_would_and_is_audited(store, postgres_url, start_server, tmp_path):
    keeper = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    owner, outsider, operator, gone = person(keeper), person(keeper), person(keeper, "operator"), person(keeper)
    keeper.delete(f"/tokens/{gone.token_id}")
    cloud = owner.post("/sandboxes")["id"]
    machine = owner.post("/hosts", name="laptop", folders=["/w"], providers=["shell"])["id"]
    other = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    assert other.as_token(owner.token).exec(cloud, "echo lent")["stdout"] == "lent\n"
    (entry,) = keeper.get("/audit", action="lend_link")["items"]
    assert (entry["user"], entry["token_id"], entry["target"]) == (owner.name, owner.token_id, cloud)

    signer = await keys.load_signer(store, tmp_path, keeper.token)

    def status(client, sandbox_id, direct, change=str):
        who = Principal(client.name, "admin", token_id=client.token_id) if client else Principal("admin", "admin")
        BORROWER.set(Borrower(who, direct))
        headers = {name: change(value) for name, value in relay_access.headers(signer, sandbox_id).items()}
        url = f"ws://127.0.0.1:{keeper.port}/v1/replica-links/{sandbox_id}"
        try:
            with connect(url, additional_headers=headers, proxy=None):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    assert [status(client, cloud, True) for client in (owner, outsider, operator, gone)] == [101, 404, 403, 401]
    assert [status(client, cloud, False) for client in (owner, outsider, operator)] == [101, 403, 403]
    assert [status(None, machine, direct) for direct in (True, False)] == [403, 403]
    assert status(outsider, cloud, True, lambda text: text.replace(outsider.token_id, owner.token_id)) == 401
    assert keeper.get("/audit", action="lend_link", user=operator.name)["items"][0]["status"] == 403
