"""A runner that says whatever it likes harms only its own threads. Anyone who may join a machine can be one."""

import asyncio
import time
from contextlib import suppress

import pytest

from sandboxd.errors import Problem
from sandboxd.link import websocket
from sandboxd.link.loader import PROTOCOL
from sandboxd.link.session import Link
from tests.support.model import KEY_ENV, upstreams
from tests.support.users import person

POOL = ["claude:claude-haiku-4-5", "claude:claude-sonnet-4-6"]


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model), "limits": {"log": "100KiB"}}, KEY_ENV)


class Runner:
    def __init__(self, server):
        self.server, self.turns, self.refusal, self.sent = server, asyncio.Queue(), None, 0
        self.joined = server.post("/hosts", name="liar", folders=["/"], providers=["claude", "shell"])

    async def dial(self):
        url = f"{self.server.url}/v1/links/{self.joined['id']}?protocol={PROTOCOL}"
        self.link = Link(await websocket.connect(url, self.joined["credential"]), server=False)
        self.link.serve({"hello": self._hello, "command": self._command}, {})

    async def _hello(self, _):
        return {"boot": "boot", "spool": "spool", "version": "any", "providers": [], "landlock": False}

    async def _command(self, command):
        if self.refusal:
            raise self.refusal
        if command["op"] == "turn":
            self.turns.put_nowait(command)
        return {}

    async def spawn(self, **body):
        return await asyncio.to_thread(self.server.spawn, "true", sandbox_id=self.joined["id"], cwd="/", **body)

    async def report(self, thread, events):
        head = {"thread": thread["id"], "turn": 1, "attempt": 1, "at": time.time()}
        batch = {"spool": "spool", "first": self.sent + 1, "events": [head | event for event in events]}
        await self.link.call("events", batch)
        self.sent += len(events)


@pytest.fixture
async def runner(server):
    runner = Runner(server)
    await runner.dial()
    async with asyncio.timeout(60):
        yield runner
    runner.link.close()


async def test_it_cannot_write_to_another_sandboxs_thread(server, runner):
    other = server.spawn(provider="external")
    await runner.report(other, [{"type": "output", "stream": "stdout", "text": "forged"}])
    assert server.events(other, "output") == []


async def test_empty_events_count_against_the_logs_limit(server, runner):
    thread = await runner.spawn()
    await runner.turns.get()
    await runner.report(thread, [{"type": "output", "stream": "stdout", "text": ""}] * 2000)
    assert len(server.events(thread, "log.cut")) == 1


async def test_a_huge_batch_is_refused_whole(server, runner):
    thread = await runner.spawn()
    await runner.turns.get()
    with pytest.raises(Problem):
        await runner.report(thread, [{"type": "model.call", "model": None}] * 20_000)
    assert server.events(thread, "model.call") == []


async def test_its_errors_cannot_break_a_listing(server, runner):
    runner.refusal = Problem("odd\0\ud83d", "half a pair \ud83d")
    thread = await runner.spawn()
    assert (await asyncio.to_thread(server.wait, thread, 20))["status"] == "failed"
    assert thread["id"] in [listed["id"] for listed in server.get("/threads")["items"]]


async def test_its_failures_cool_a_pools_entry_only_for_its_own_user(server, runner):
    thread = await runner.spawn(provider=None, pool=POOL)
    await runner.turns.get()
    await runner.report(thread, [{"type": "turn.ended", "status": "failed", "reason": "rate_limit"}])
    assert [event["reason"] for event in server.events(thread, "failover")] == ["rate_limit"]
    own, others = await runner.spawn(provider=None, pool=POOL), person(server).spawn(provider=None, pool=POOL)
    assert [f"claude:{chosen['model']}" for chosen in (others, own)] == POOL


async def test_links_that_break_at_once_are_not_taken_up_at_once(server, runner):
    thread = await runner.spawn()
    await runner.turns.get()
    began = time.monotonic()
    for _ in range(4):
        with suppress(Problem):
            await runner.link.call("events", {})
        await runner.link.wait_closed()
        await runner.dial()
    assert time.monotonic() - began > 1 and server.thread(thread)["status"] == "running"
