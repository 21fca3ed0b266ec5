import asyncio

import pytest

from sandboxd.runner.log import spool as module
from sandboxd.runner.log.spool import Spool
from tests.runner.plane import Plane
from tests.support.links import link_pair


def event(thread="a", type="output", **fields):
    return {"thread": thread, "turn": 1, "attempt": 1, "type": type, "stream": "stdout", **fields}


async def drain(spool, plane, count):
    server, runner = await link_pair()
    server.serve({"events": plane._commit}, {})
    runner.serve({}, {})
    sending = asyncio.create_task(spool.send(runner))
    await plane.until(lambda: len(plane.events) >= count)
    sending.cancel()
    server.close()
    spool.close()


async def test_adjacent_output_merges_for_each_thread_and_stream(tmp_path):
    spool, plane = Spool(tmp_path), Plane()
    for item in [event(text="1"), event("b", text="x"), event(text="2"), event(stream="stderr", text="3")]:
        spool.add(item)
    await drain(spool, plane, 3)
    assert [(e["thread"], e["text"]) for e in plane.events] == [("a", "12"), ("b", "x"), ("a", "3")]


@pytest.mark.parametrize("slack", [0, module.SLACK])
async def test_a_restart_resends_what_was_not_committed_and_drops_a_torn_write(tmp_path, monkeypatch, slack):
    monkeypatch.setattr(module, "SLACK", slack)
    first = Spool(tmp_path)
    for n in range(1, 11):
        first.add(event(type="tool.started", n=n))
    first.acknowledge(8)
    first.close()
    with (tmp_path / "events").open("ab") as file:
        file.write(b"\xa9\x02\xe9\x0b")

    second, plane = Spool(tmp_path), Plane()
    plane.acked = {"spool": first.id, "seq": 8}
    second.acknowledge(8)
    second.add(event(type="tool.started", n=11))
    await drain(second, plane, 3)
    assert second.id == first.id
    assert [e["n"] for e in plane.events] == [9, 10, 11]


async def test_a_flood_waits_alone_and_the_file_shrinks_once_it_is_committed(tmp_path):
    spool = Spool(tmp_path)
    for _ in range(4):
        spool.add(event(text="x" * module.CHUNK))
    flood = asyncio.create_task(spool.room("a"))
    await spool.room("b")
    await asyncio.sleep(0)
    assert not flood.done()
    spool.acknowledge(4)
    await flood
    assert (tmp_path / "events").stat().st_size == 0
    spool.close()
