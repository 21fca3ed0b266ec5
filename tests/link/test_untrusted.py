"""Properties of the decoder and the handshake, and what the control plane does with a runner that breaks the rules."""

import asyncio
import json
import marshal
import os
import socket
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.link import bundle, frames, handshake, loader, session, stdio
from sandboxd.link.session import Link, LinkClosed
from sandboxd.link.stream import WINDOW
from sandboxd.link.websocket import WebSocket

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
KEY = "0123456789abcdef" * 2
MARKER = loader.Scanner(KEY).marker

any_frame = st.tuples(st.integers(0, frames.CLOSE), st.integers(0, 2**32 - 1), st.binary(max_size=40))
cuts = st.lists(st.integers(1, 60), max_size=30)
nonces = st.binary(min_size=16, max_size=16).map(lambda raw: bytes(byte | 0x80 for byte in raw))


def pieces(data, sizes):
    for size in [*sizes, len(data)]:
        if data:
            yield data[:size]
            data = data[size:]


class Scripted:
    """A wire whose peer sends these pieces, and then hangs up."""

    def __init__(self, script):
        self.script, self.sent = iter(script), b""

    async def receive(self):
        await asyncio.sleep(0)
        return next(self.script, b"")

    async def send(self, data):
        self.sent += data

    def close(self):
        pass


@quick
@given(st.lists(any_frame, max_size=10), cuts)
def test_frames_survive_any_chunking(sent, sizes):
    decoder, wire = frames.Decoder(), b"".join(frames.encode(*frame) for frame in sent)
    assert [frame for piece in pieces(wire, sizes) for frame in decoder.feed(piece)] == sent


@quick
@given(st.binary(max_size=200), cuts)
def test_noise_gives_only_frames_that_it_holds(noise, sizes):
    decoder, seen = frames.Decoder(), b""
    try:
        for piece in pieces(noise, sizes):
            for frame in decoder.feed(piece):
                seen += frames.encode(*frame)
    except frames.Violation:
        pass
    assert noise.startswith(seen)


@quick
@given(any_frame, st.data(), nonces)
def test_an_attach_never_completes_a_cut_frame(frame, data, nonce):
    whole = frames.encode(*frame)
    cut = whole[: data.draw(st.integers(0, len(whole) - 1))]
    try:
        seen = list(frames.Decoder().feed(cut + MARKER + nonce))
    except frames.Violation:
        seen = []
    assert seen == []


@quick
@given(st.binary(max_size=60), st.integers(0, 32), nonces, st.binary(max_size=60), cuts)
def test_the_latest_attach_is_found_after_noise_and_a_cut_one(noise, cut, nonce, after, sizes):
    scanner, latest, rest = loader.Scanner(KEY), None, b""
    for piece in pieces(noise + (MARKER + b"\xff" * 16)[:cut] + MARKER + nonce + after, sizes):
        found, data = scanner.feed(piece)
        latest, rest = (found, data) if found else (latest, rest + data)
    assert (latest, rest) == (nonce, after)


@quick
@given(st.binary(max_size=200), cuts)
def test_the_greeting_is_found_after_whatever_an_old_link_left(stale, sizes):
    async def same(params):
        seen.append(params)

    async def attach():
        def runner():
            call = frames.encode(frames.CALL, 2, b'["same",{"n":1}]')
            yield from pieces(stale + loader.greeting(wire.sent[-16:], False) + call, sizes)

        wire = Scripted(runner())
        link = await handshake.attach(wire, KEY)
        link.serve({"same": same}, {})
        await link.wait_closed()

    seen = []
    asyncio.run(attach())
    assert seen == [{"n": 1}]


@quick
@given(st.binary(max_size=300).filter(lambda line: not line.startswith(b"1")), cuts)
def test_a_bad_greeting_is_refused(line, sizes):
    def runner():
        yield from pieces(wire.sent[-16:] + line, sizes)

    wire = Scripted(runner())
    with pytest.raises((handshake.OldRunner, LinkClosed, EOFError)):
        asyncio.run(handshake.attach(wire, KEY))


values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["idle", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
    max_leaves=4,
)
payloads = st.sampled_from([b"", b'["idle",{}]', b"[1]", b'[404,"a","b"]', b"\0\0\0\1"]) | values.map(
    lambda value: json.dumps(value).encode()
)


async def idle(params, stream=None):
    await asyncio.Event().wait()


async def served(script):
    """Why the link ended, once a call and a stream of ours have ended too."""
    link = Link(Scripted(script), server=True)
    waits = asyncio.gather(link.call("x", {}), (await link.open("x", {})).read(), return_exceptions=True)
    link.serve({"idle": idle}, {"idle": idle})
    await link.wait_closed()
    await waits
    assert not link._streams
    for handler in link._handlers.values():
        handler.cancel()
    return link.why_closed


@quick
@given(st.lists(st.tuples(st.integers(0, frames.CLOSE), st.integers(0, 6), payloads), max_size=12))
def test_any_frames_end_in_an_orderly_close(sent):
    why = asyncio.run(served(frames.encode(*frame) for frame in sent))
    assert why.startswith(("its peer", "the connection was closed"))


FULL = bytes(frames.MAX_PAYLOAD)
OPEN = frames.encode(frames.OPEN, 2, b'["idle",{}]')


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([OPEN, *[frames.encode(frames.DATA, 2, FULL)] * (WINDOW // len(FULL) + 1)], "without credit"),
        ([OPEN, frames.encode(frames.CREDIT, 2, b"\xff" * 4)], "more credit"),
        ([OPEN, OPEN], "malformed request"),
        ([frames.encode(frames.CALL, 1, b'["idle",{}]')], "malformed request"),
        ([frames.encode(frames.DATA, 2, FULL + b"x")[:9]], "a frame of kind"),
        ([frames.encode(frames.PART, 2, FULL)] * 17, "too large"),
        ([frames.encode(frames.PART, id, FULL) for id in range(40)], "more than a link may hold"),
        ([b"".join(frames.encode(frames.PART, id) for id in range(60_000))], "more than a link may hold"),
        ([frames.encode(frames.CALL, 2, b"[" * 60_000)], "malformed JSON"),
    ],
    ids=range(9),
)
async def test_a_runner_past_a_limit_loses_its_link(monkeypatch, script, words):
    monkeypatch.setattr(session, "MAX_MESSAGE", 2**20)
    monkeypatch.setattr(session, "_MAX_HELD", 2**21)
    assert words in await served(script)


async def test_a_runner_that_talks_and_never_reads_loses_its_link():
    class Deaf(Scripted):
        async def send(self, data):
            await asyncio.Event().wait()

    link = Link(Deaf(iter(lambda: frames.encode(frames.PING, 0), None)), server=True, heartbeat=0.005)
    link.serve({}, {})
    await link.wait_closed()
    assert "silent" in link.why_closed


def test_lanes_take_turns_and_urgent_frames_go_first():
    outbox = frames.Outbox()
    for lane in (1, 2):
        outbox.put(lane, [frames.encode(frames.DATA, lane, FULL)] * 3)
    outbox.put(None, [frames.encode(frames.PING, 0)])
    assert [id for _, id, _ in frames.Decoder().feed(outbox.take())] == [0, 1, 2]


@quick
@given(st.binary(max_size=60))
def test_websocket_noise_is_a_broken_connection(noise):
    async def read():
        reader = asyncio.StreamReader()
        reader.feed_data(noise)
        reader.feed_eof()
        wire, got = WebSocket(reader, type("Sink", (), {"write": len})), b""
        try:
            while data := await wire.receive():
                got += data
        except (OSError, EOFError):
            pass
        return got

    assert len(asyncio.run(read())) <= max(0, len(noise) - 2)


def test_the_loader_starts_over_when_the_server_dies_in_mid_bundle():
    first, second = b"\x81" * 16, b"\x82" * 16
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)  # each send is one read
    with ours, theirs:
        for piece in (MARKER + first, b"\0\0\0\6ab", MARKER[:9], MARKER[9:] + second, b"\0\0\0\6whole\nnext"):
            ours.send(piece)
        assert loader.receive(loader.Scanner(KEY), theirs.fileno(), theirs.fileno()) == (b"whole", b"next")
        assert [ours.recv(99)[:16] for _ in range(2)] == [first, second]


async def test_the_runner_says_when_it_gives_an_attach_up():
    (source, feed), (drain, sink) = os.pipe(), os.pipe()
    links = stdio.links(KEY, b"", source, sink)
    (await anext(links)).close()
    assert await served([os.read(drain, 99)]) == "its peer closed it"
    os.close(feed)
    assert [link async for link in links] == []
    await asyncio.sleep(0)
    os.close(drain)


def test_bytecode_goes_only_to_the_same_python():
    version, ours = marshal.loads(bundle.packed(sys.implementation.cache_tag))
    other_version, theirs = marshal.loads(bundle.packed("cpython-399"))
    assert version == other_version == bundle.version()
    assert "sandboxd/runner/main.py" in theirs and not any(name.endswith(".pyc") for name in theirs)
    assert sum(name.endswith(".pyc") for name in ours) == sum(name.endswith(".py") for name in theirs)
