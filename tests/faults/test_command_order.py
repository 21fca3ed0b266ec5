"""The order in which commands leave for a runner, when building one's parameters waits for a git host."""

import asyncio
from unittest.mock import AsyncMock, Mock

from sandboxd.control.links import turn_spec
from sandboxd.control.links.commands import CommandSender


async def test_a_slow_command_holds_up_only_its_own_thread_and_no_stop(monkeypatch):
    host_answers, sent = asyncio.Event(), asyncio.Queue()

    async def params_of(signer, library, command):
        if command.op == "turn":
            await host_answers.wait()
        return {"id": command.id}

    async def call(method, params):
        sent.put_nowait(params["id"])
        return {}

    async def next_ids(count):
        return [await asyncio.wait_for(sent.get(), 30) for _ in range(count)]

    monkeypatch.setattr(turn_spec, "params_of", params_of)
    store = AsyncMock()
    sender = CommandSender(Mock(store=store), Mock(), Mock(), Mock(), Mock(), Mock(call=call))
    commands = [("turn", "a"), ("steer", "a"), ("stop", "b"), ("turn", "c"), ("stop", "c")]
    sender.send(Mock(), [turn_spec.StoredCommand(id, op, {}, thread) for id, (op, thread) in enumerate(commands)])
    assert sorted(await next_ids(2)) == [2, 4]
    host_answers.set()
    assert await next_ids(2) == [0, 1]
    await sender.drain(30)
    assert sent.empty(), "the turn that was stopped never left"
    assert sorted(done.args[1].id for done in store.write.await_args_list) == [0, 1, 2, 3, 4]
