"""A backup of release 0.1 holds its signing key. That gives no power afterwards, and work in progress goes on."""

import json
import os
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine, text
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd.control.auth.signing import Signer
from tests.local.conftest import Machine
from tests.support.server import eventually
from tests.support.users import person, with_new_token
from tests.upgrade.cases import stored

LATER = "until [ -e go ]; do sleep 0.2; done; sandboxd thread list >/dev/null 2>&1 && echo went on"


@stored
def backup(old):
    url = old.env.get("SANDBOXD_DATABASE_URL", f"sqlite:///{old.data_dir}/sandboxd.db")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        key = connection.execute(text("SELECT CAST(value AS text) FROM settings WHERE key = 'secret'")).scalar_one()
    engine.dispose()
    cloud = old.spawn(f"echo begun; {LATER}")
    old.until_output(cloud, "begun")
    idle = person(old).post("/hosts", name="idle", folders=["/w"], providers=["shell"])
    return SimpleNamespace(signer=Signer(json.loads(key)), cloud=cloud, idle=idle)


def test_a_backup_makes_no_credential(upgraded, backup):
    signer, thread, sandbox_id = backup.signer, backup.cloud, backup.cloud["sandbox_id"]
    forged = signer.sign("thread", thread["id"])
    assert upgraded.exec(thread, f"grep -qs {forged} /proc/*/environ")["exit_code"] == 0, "it is the one in use"
    assert upgraded.as_token(forged).refused("GET", "/me")["status"] == 401
    elsewhere = upgraded.run(f"SANDBOXD_TOKEN={forged} sandboxd thread list 2>&1")
    assert "not valid" in elsewhere["text"]
    assert upgraded.as_token(backup.idle["credential"]).refused("GET", f"/links/{backup.idle['id']}/bundle")
    headers = {"Authorization": f"Bearer {signer.sign('replica', sandbox_id)}"}
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws://127.0.0.1:{upgraded.port}/v1/replica-links/{sandbox_id}", additional_headers=headers, proxy=None)

    upgraded.exec(thread, "touch go")
    assert upgraded.output(upgraded.wait(thread))["text"] == "begun\nwent on\n"


@stored
def laptop(old, session_model):
    machine = Machine(old, old.directory.resolve() / "laptop", os.devnull, session_model).start().ready()
    thread = old.spawn(f"echo begun; {LATER}", where="local")
    old.until_output(thread, "begun")
    return SimpleNamespace(machine=machine, thread=thread, join=machine.sandbox()["host"]["join"])


def test_a_machine_finishes_its_turn_and_nobody_else_can_dial_as_it(upgraded, backup, laptop):
    machine, path = laptop.machine, f"/links/{laptop.machine.id}/bundle"
    try:
        forger = upgraded.as_token(backup.signer.sign("link", f"{machine.id}.{laptop.join}"))
        assert forger.http.get(path, headers={"X-Forwarded-For": "192.0.2.7"}).status_code == 401
        (machine.work / "go").touch()
        assert upgraded.output(upgraded.wait(laptop.thread))["text"] == "begun\nwent on\n"
        eventually(lambda: forger.http.get(path).status_code == 401)
    finally:
        machine.close()


@stored
def lineage(old):
    first = person(old)
    second = with_new_token(first, first.name)
    third = with_new_token(second, first.name)
    machine = third.post("/hosts", name="laptop", folders=["/w"], providers=["shell"])
    old.delete(f"/tokens/{second.token_id}")
    return SimpleNamespace(first=first, third=third, machine=machine)


def test_tokens_made_before_end_with_their_maker(upgraded, lineage):
    assert lineage.third.get("/me")["user"] == lineage.first.name
    assert upgraded.delete(f"/tokens/{lineage.first.token_id}")["also_revoked"] == [lineage.third.token_id]
