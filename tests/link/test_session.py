import asyncio
import hashlib
import random

import pytest
from aiohttp import web

from sandboxd.errors import NotFound, Problem, TooLarge, Unauthorized
from sandboxd.link import session
from sandboxd.link.pumps import attach, pump
from sandboxd.link.session import Link, LinkClosed, StreamClosed
from sandboxd.link.stream import WINDOW
from tests.support.links import link_pair, wire_pair


async def same(params):
    return params


async def echo(params, stream):
    async for data in stream:
        await stream.write(data)


async def drain(stream):
    return b"".join([data async for data in stream])


@pytest.fixture
async def linked():
    links = []

    async def make(calls=None, streams=None, **options):
        links.extend(pair := await link_pair(**options))
        for link in pair:
            link.serve({"same": same, **(calls or {})}, {"echo": echo, **(streams or {})})
        return pair

    yield make
    for link in links:
        link.close()


async def test_any_text_of_any_size_crosses_in_both_directions(linked):
    params = {"text": "€\0\u2028\ud800" + "x" * 5_000_000}
    for link in await linked():
        assert await link.call("same", params) == params


async def test_calls_start_in_order_whatever_their_size(linked):
    seen = []

    async def note(params):
        seen.append(params["n"])

    server, _ = await linked({"note": note})
    await asyncio.gather(*(server.call("note", {"n": n, "pad": "x" * (n % 3 * 100_000)}) for n in range(30)))
    assert seen == list(range(30))


@pytest.mark.parametrize(
    ("error", "kind", "code"),
    [
        (NotFound("no_file", "gone"), NotFound, "no_file"),
        (Unauthorized("token", "bad"), Problem, "token"),
        (ValueError("private"), Problem, "internal"),
    ],
)
async def test_errors_cross_as_problems(linked, error, kind, code):
    async def fail(params, stream=None):
        if stream:
            await stream.write(b"before")
        raise error

    server, _ = await linked({"fail": fail}, {"fail": fail})
    stream = await server.open("fail", {})
    assert await stream.read() == b"before"
    for attempt in (server.call("fail", {}), stream.read()):
        with pytest.raises(Problem) as caught:
            await attempt
        assert (type(caught.value), caught.value.code) == (kind, code)
        assert "private" not in caught.value.message


async def test_unknown_names_and_oversized_messages_leave_the_link_alive(linked, monkeypatch):
    async def large(params):
        return "x" * 2000

    monkeypatch.setattr(session, "MAX_MESSAGE", 1000)
    server, _ = await linked({"large": large})
    for attempt, kind in [
        (server.call("nope", {}), NotFound),
        ((await server.open("nope", {})).read(), NotFound),
        (server.call("large", {}), TooLarge),
        (server.call("same", {"x": "x" * 2000}), TooLarge),
    ]:
        with pytest.raises(kind):
            await attempt
    assert await server.call("same", {"n": float("nan")}) == {"n": None}


async def test_bulk_streams_arrive_whole_and_leave_nothing_behind(linked):
    server, runner = await linked()

    async def one(seed):
        data = random.Random(seed).randbytes(3_000_000)
        stream = await server.open("echo", {"pad": "x" * 200_000})

        async def send():
            await stream.write(data)
            stream.end()

        _, back = await asyncio.gather(send(), drain(stream))
        assert hashlib.md5(back).digest() == hashlib.md5(data).digest()

    await asyncio.gather(*map(one, range(8)))
    await server.call("same", {})
    assert not server._streams and not runner._streams and not server._held


async def test_an_unread_stream_stops_its_writer_and_nobody_else(linked):
    written, cancelled = 0, asyncio.Event()

    async def flood(params, stream):
        nonlocal written
        try:
            while True:
                await stream.write(bytes(1024))
                written += 1024
        finally:
            cancelled.set()

    server, _ = await linked(streams={"flood": flood})
    stream = await server.open("flood", {})
    for _ in range(20):
        await server.call("same", {})
    assert written == WINDOW
    stream.abort()
    await cancelled.wait()


async def test_a_finished_handler_refuses_writes_and_its_answer_is_still_read(linked):
    async def brief(params, stream):
        await stream.write(b"no thanks")

    server, _ = await linked(streams={"brief": brief})
    stream = await server.open("brief", {})
    with pytest.raises(StreamClosed):
        await stream.write(bytes(10 * WINDOW))
    assert await drain(stream) == b"no thanks"


async def test_closing_fails_what_waits_and_lets_a_call_handler_finish(linked):
    started, release, finished = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def commit(params):
        started.set()
        await release.wait()
        finished.set()

    server, runner = await linked({"commit": commit})
    stream = await server.open("echo", {})
    call = asyncio.create_task(server.call("commit", {}))
    await started.wait()
    runner.close()
    for attempt in (call, stream.read(), stream.write(b"x"), server.call("same", {}), server.open("echo", {})):
        with pytest.raises(LinkClosed):
            await attempt
    release.set()
    await finished.wait()


async def test_a_silent_peer_is_noticed():
    ours, theirs = await wire_pair()
    link = Link(ours, server=True, heartbeat=0.01)
    link.serve({}, {})
    await link.wait_closed()
    assert "silent" in link.why_closed
    theirs.close()


async def test_heartbeats_keep_an_idle_link_through_a_suspension(linked, monkeypatch):
    server, runner = await linked(heartbeat=0.02)
    await asyncio.sleep(0.2)
    loop = asyncio.get_running_loop()
    now = loop.time
    monkeypatch.setattr(loop, "time", lambda: now() + 3600)
    await asyncio.sleep(0.2)
    assert not server.closed and not runner.closed


async def test_a_runner_gets_a_bounded_number_of_streams(linked, monkeypatch):
    monkeypatch.setattr(session, "MAX_HANDLERS", 3)
    _, runner = await linked()
    streams = [await runner.open("echo", {}) for _ in range(4)]
    with pytest.raises(Problem, match="at once"):
        await streams[3].read()
    await streams[0].write(b"x")
    assert await streams[0].read() == b"x"


@pytest.mark.parametrize("close", [True, False])
async def test_http_crosses_a_pump_and_an_attached_server(linked, close):
    async def handle(request):
        return web.Response(body=(await request.content.read())[::-1])

    http, ended = web.Server(handle), asyncio.Event()
    server, runner = await linked(streams={"http": lambda params, stream: attach(stream, http)})

    async def accept(reader, writer):
        await pump(await runner.open("http", {}), reader, writer)
        ended.set()

    body = random.Random(0).randbytes(4_000_000)
    async with await asyncio.start_server(accept, "127.0.0.1", 0) as listener:
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        connection = "close" if close else "keep-alive"
        writer.write(f"POST / HTTP/1.1\r\nHost: x\r\nConnection: {connection}\r\n".encode())
        writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(len(body)) == body[::-1]
        if close:
            assert await reader.read() == b""
        writer.close()
        await ended.wait()
    await runner.call("same", {})
    assert not server._streams and not runner._streams
