"""A machine takes work from its own user alone, whatever another's role."""

import pytest

from sandboxd.control.requests import Spawn
from sandboxd.control.sandboxes import machines
from sandboxd.control.threads import placement
from sandboxd.errors import Problem
from sandboxd.rules.access import Principal
from sandboxd.store.backends.sqlite import SqliteStore

OWNER = Principal("owner", "member")
LAPTOP = machines.Machine(name="laptop", folders=["/work"], providers=["shell"])


@pytest.fixture
async def store(tmp_path):
    store = SqliteStore(tmp_path / "store.db")
    await store.open()
    yield store
    await store.close()


@pytest.mark.parametrize("other", [Principal("admin", "admin"), Principal("other", "member")], ids=lambda who: who.role)
async def test_nobody_else_can_use_a_machine_or_take_its_place(store, other):
    machine = await store.write(machines.join, None, OWNER, LAPTOP)
    for request in (Spawn(where="local"), Spawn(sandbox_id=machine.id)):
        assert await store.read(placement.existing, OWNER, request, None) == ("local", machine)
        with pytest.raises(Problem) as refusal:
            await store.read(placement.existing, other, request, None)
        assert refusal.value.code in ("no_host", "forbidden", "unknown_sandbox")
    theirs = await store.write(machines.join, None, other, LAPTOP.model_copy(update={"id": machine.id}))
    assert theirs.id != machine.id
