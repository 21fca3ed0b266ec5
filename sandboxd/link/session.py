"""A link: JSON calls and byte streams in both directions over one connection.

The control plane's end trusts nothing that it reads. Every buffer has a bound, and a peer that breaks one loses its
link.
"""

from __future__ import annotations

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast, overload

from sandboxd import errors
from sandboxd.errors import Problem
from sandboxd.link import frames
from sandboxd.link.frames import Violation
from sandboxd.link.stream import Stream, StreamClosed, WindowBudget
from sandboxd.link.wire import Wire

if TYPE_CHECKING:
    from sandboxd.rules import link_messages as m

__all__ = ["MAX_MESSAGE", "Calls", "Link", "LinkClosed", "Stream", "StreamClosed", "Streams", "Unchecked"]

log = logging.getLogger(__name__)

Unchecked = Mapping[str, object]
"""Parameters as a runner sent them. Their handler checks them."""

MAX_MESSAGE = 64 * 2**20
"""The largest call, reply or set of stream parameters, as JSON."""
MAX_HANDLERS = 1024
"""Calls and streams of a runner that the control plane serves at once."""
HEARTBEAT_SECONDS = 10.0
_MISSED_BEATS = 4
_MAX_HELD = 2 * MAX_MESSAGE
_MAX_BACKLOG = 50_000

# Lanes that are no stream's own.
_CALLS, _LARGE_REPLIES = 0, -1

# A runner may choose among these, and never the status that would tell a user that their token is bad.
_KINDS = (errors.Forbidden, errors.NotFound, errors.Conflict, errors.TooLarge, errors.Invalid, errors.TooMany)
_BY_STATUS: dict[int, type[Problem]] = {kind.status: kind for kind in (*_KINDS, errors.Unavailable)}


class Calls(TypedDict, total=False):
    """The handler of each call that one end answers. The control plane has `events`, and a runner the others."""

    hello: Callable[[m.HelloParams], Awaitable[m.HelloResult]]
    command: Callable[[m.CommandParams], Awaitable[m.CommandResult]]
    exec: Callable[[m.ExecParams], Awaitable[m.ExecResult]]
    status: Callable[[m.NoParams], Awaitable[m.StatusResult]]
    warm: Callable[[m.WarmParams], Awaitable[m.WarmResult]]
    start: Callable[[m.StartParams], Awaitable[m.StartResult]]
    reaches: Callable[[m.ReachesParams], Awaitable[bool]]
    checkpoint: Callable[[m.CheckpointParams], Awaitable[m.CheckpointResult]]
    pieces: Callable[[m.PiecesParams], Awaitable[m.PiecesResult]]
    rewind: Callable[[m.RewindParams], Awaitable[m.CheckpointResult]]
    events: Callable[[Unchecked], Awaitable[None]]


class Streams(TypedDict, total=False):
    """The handler of each stream that one end accepts. The control plane has `tunnel`, and a runner the others."""

    process: Callable[[m.ProcessParams, Stream], Awaitable[None]]
    connect: Callable[[m.ConnectParams, Stream], Awaitable[None]]
    piece: Callable[[m.PieceParams, Stream], Awaitable[None]]
    tunnel: Callable[[Unchecked, Stream], Awaitable[None]]


class LinkClosed(errors.Unavailable):
    """The link ended. Whether the peer acted on a call in flight is unknown."""

    def __init__(self, why: str = "it was closed") -> None:
        super().__init__("link_closed", f"the link to the sandbox ended: {why}")


class Link:
    """One connection. Its calls and streams die with it; a reattach makes a new Link on both ends."""

    def __init__(self, wire: Wire, *, server: bool, unread: bytes = b"", heartbeat: float = HEARTBEAT_SECONDS) -> None:
        """`unread` is what a handshake took from the wire beyond its own end."""
        self.why_closed: str | None = None
        self._wire, self._server, self._unread = wire, server, unread
        self._last_id = 1 if server else 2  # the control plane's ids are odd
        self._outbox, self._room = frames.Outbox(), WindowBudget()
        self._queued, self._closed = asyncio.Event(), asyncio.Event()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._streams: dict[int, Stream] = {}
        self._parts: dict[int, bytearray] = {}
        self._handlers: dict[int, asyncio.Task[None]] = {}
        self._held = 0  # bytes of partial messages, and of those whose handlers still run
        self._silent = self._stuck = 0
        self._loops = [self._run(self._write()), self._run(self._beat(heartbeat))]

    @property
    def closed(self) -> bool:
        return self.why_closed is not None

    def serve(self, calls: Calls, streams: Streams) -> None:
        """Start reading; until then no reply arrives either.

        Each handler is its own task. A call's handler always runs to its end. A stream's is cancelled when the peer
        aborts or the link ends; its return ends the stream, and its Problem is raised in the peer's `read`.
        """
        self._on_call = cast(Mapping[str, Callable[[Unchecked], Awaitable[object]]], calls)
        self._on_stream = cast(Mapping[str, Callable[[Unchecked, Stream], Awaitable[None]]], streams)
        if not self.closed:
            self._loops.append(self._run(self._read()))

    @overload
    async def call(self, method: Literal["hello"], params: m.HelloParams) -> m.HelloResult: ...
    @overload
    async def call(self, method: Literal["command"], params: m.CommandParams) -> m.CommandResult: ...
    @overload
    async def call(self, method: Literal["exec"], params: m.ExecParams) -> m.ExecResult: ...
    @overload
    async def call(self, method: Literal["status"], params: m.NoParams) -> m.StatusResult: ...
    @overload
    async def call(self, method: Literal["warm"], params: m.WarmParams) -> m.WarmResult: ...
    @overload
    async def call(self, method: Literal["start"], params: m.StartParams) -> m.StartResult: ...
    @overload
    async def call(self, method: Literal["reaches"], params: m.ReachesParams) -> bool: ...
    @overload
    async def call(self, method: Literal["checkpoint"], params: m.CheckpointParams) -> m.CheckpointResult: ...
    @overload
    async def call(self, method: Literal["pieces"], params: m.PiecesParams) -> m.PiecesResult: ...
    @overload
    async def call(self, method: Literal["rewind"], params: m.RewindParams) -> m.CheckpointResult: ...
    @overload
    async def call(self, method: Literal["events"], params: m.EventsParams) -> None: ...
    async def call(self, method: str, params: Mapping[str, object]) -> object:
        """Call the peer, and return its handler's result or raise its Problem.

        Calls start in the order in which they were made.
        """
        id = self._request(frames.CALL, method, params)
        reply = self._replies[id] = asyncio.get_running_loop().create_future()
        try:
            result = await reply
        finally:
            del self._replies[id]
        if self._server:
            from sandboxd.link import results  # not at the top: a runner starts sooner without the types

            results.check(method, result)
        return result

    @overload
    async def open(self, kind: Literal["process"], params: m.ProcessParams) -> Stream: ...
    @overload
    async def open(self, kind: Literal["connect"], params: m.ConnectParams) -> Stream: ...
    @overload
    async def open(self, kind: Literal["piece"], params: m.PieceParams) -> Stream: ...
    @overload
    async def open(self, kind: Literal["tunnel"], params: m.TunnelParams) -> Stream: ...
    async def open(self, kind: str, params: Mapping[str, object]) -> Stream:
        """A new stream, with no round trip. Unless both ends have ended it, `abort` it when done."""
        return self._stream(self._request(frames.OPEN, kind, params))

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def close(self, why: str = "it was closed") -> None:
        if self.closed:
            return
        self.why_closed = why
        self._closed.set()
        self._wire.close()
        self._outbox, self._parts = frames.Outbox(), {}
        for loop in self._loops:
            loop.cancel()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(LinkClosed(why))
        for id in list(self._streams):
            self._cut(id, LinkClosed(why))

    def _request(self, kind: int, name: str, params: Mapping[str, object]) -> int:
        if self.why_closed is not None:
            raise LinkClosed(self.why_closed)
        message = _dump([name, params])
        id = self._last_id = (self._last_id + 2) % 2**32 or 2
        self._put(_CALLS if kind == frames.CALL else id, frames.split(kind, id, message))
        return id

    def _stream(self, id: int) -> Stream:
        stream = self._streams[id] = Stream(id, self._put, self._streams.__delitem__, self._room)
        return stream

    def _cut(self, id: int, error: Problem) -> None:
        self._streams[id].finish(error)
        if id in self._handlers:
            self._handlers[id].cancel()

    def _put(self, lane: int | None, queued: list[bytes]) -> None:
        if not self.closed:
            self._outbox.put(lane, queued)
            self._queued.set()

    def _run(self, loop: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, Violation):
                log.warning("closing a link whose peer sent %s", error)
                self.close(f"its peer sent {error}")
            else:
                self.close(str(error or "the connection was closed"))

        task = asyncio.create_task(loop)
        task.add_done_callback(ended)
        return task

    async def _write(self) -> None:
        while True:
            await self._queued.wait()
            self._queued.clear()
            while batch := self._outbox.take():
                await self._wire.send(batch)
                self._stuck = 0

    async def _beat(self, interval: float) -> None:
        # Beats are counted, not seconds: after a machine has slept, its peer gets the whole time to answer.
        while True:
            await asyncio.sleep(interval)
            self._silent += 1
            self._stuck += 1
            if max(self._silent, self._stuck) > _MISSED_BEATS:
                raise TimeoutError("its peer went silent")
            self._put(None, [frames.encode(frames.PING, 0)])

    async def _read(self) -> None:
        decoder = frames.Decoder()
        while data := self._unread or await self._wire.receive():
            self._unread, self._silent = b"", 0
            for kind, id, payload in decoder.feed(data):
                self._take(kind, id, payload)
            if self._server and (self._held > _MAX_HELD or len(self._outbox) + len(self._parts) > _MAX_BACKLOG):
                raise Violation("more than a link may hold")

    def _take(self, kind: int, id: int, payload: bytes) -> None:
        if kind == frames.CLOSE and not id:
            raise EOFError("its peer closed it")
        if kind >= frames.DATA:
            if id not in self._streams:
                return  # it crossed our CLOSE
            if kind == frames.CLOSE:
                self._cut(id, _problem(_load(payload)) if payload else StreamClosed())
            else:
                self._streams[id].take(kind, payload)
        elif kind != frames.PING:
            message = self._parts.setdefault(id, bytearray())
            message += payload
            self._held += len(payload)
            if len(message) > MAX_MESSAGE:
                raise Violation("too large a message")
            if kind == frames.REPLY:
                self._take_reply(id, self._parts.pop(id))
            elif kind != frames.PART:
                self._take_request(kind, id, self._parts.pop(id))

    def _take_reply(self, id: int, message: bytearray) -> None:
        self._held -= len(message)
        reply = self._replies.get(id)
        if reply and not reply.done():
            match _load(message):
                case [result]:
                    reply.set_result(result)
                case cause:
                    reply.set_exception(_problem(cause))

    def _take_request(self, kind: int, id: int, message: bytearray) -> None:
        match _load(message):
            case [str(name), dict(params)] if id > 0 and id % 2 != self._server and id not in self._handlers:
                size = len(message)
            case _:
                raise Violation("a malformed request")
        if self._server and len(self._handlers) >= MAX_HANDLERS:
            self._held -= size
            cause = _cause(errors.TooMany("link_busy", f"a sandbox may hold {MAX_HANDLERS} connections at once"))
            self._put(None, [frames.encode(frames.REPLY if kind == frames.CALL else frames.CLOSE, id, cause)])
            return

        def done(_: object) -> None:
            self._held -= size
            del self._handlers[id]

        work = self._answer(id, name, params) if kind == frames.CALL else self._feed(self._stream(id), name, params)
        self._handlers[id] = asyncio.create_task(work)
        self._handlers[id].add_done_callback(done)

    async def _answer(self, id: int, method: str, params: Unchecked) -> None:
        message = _cause(errors.Unavailable("cancelled", "the call was cancelled at the other end of the link"))
        try:
            if method not in self._on_call:
                raise errors.NotFound("unknown_method", f"this end of the link has no call {method!r}")
            message = _dump([await self._on_call[method](params)])
        except Exception as error:
            message = _cause(error)
        finally:
            reply = frames.split(frames.REPLY, id, message)
            self._put(None if len(reply) == 1 else _LARGE_REPLIES, reply)

    async def _feed(self, stream: Stream, kind: str, params: Unchecked) -> None:
        try:
            if kind not in self._on_stream:
                raise errors.NotFound("unknown_method", f"this end of the link has no stream {kind!r}")
            await self._on_stream[kind](params, stream)
            stream.end()
        except Exception as error:
            stream.shut(_cause(error), StreamClosed())
        finally:
            stream.abort()


def _dump(value: Any) -> bytes:
    message = json.dumps(value, separators=(",", ":")).encode()
    if len(message) > MAX_MESSAGE:
        raise errors.TooLarge("too_large", f"a message to or from a sandbox may hold {MAX_MESSAGE >> 20} MiB")
    return message


_decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is not JSON, and no store takes it


def _load(message: bytes | bytearray) -> Any:
    try:
        return _decoder.decode(message.decode())
    except (ValueError, RecursionError):
        raise Violation("malformed JSON") from None


def _cause(error: Exception) -> bytes:
    """An error as it crosses the link. The detail of a fault stays in the log of the end that had it."""
    if not isinstance(error, Problem):
        log.error("a link handler failed", exc_info=error)
        error = Problem("internal", f"{type(error).__name__} at the other end of the link; the server's log has more")
    return _dump([error.status, error.code[:64], error.message[:5000]])


def _problem(cause: Any) -> Problem:
    match cause:
        case [int(status), str(code), str(message)]:
            # Both end up in the store and in answers, which take no NUL and no half of a surrogate pair.
            code = code if re.fullmatch(r"[a-z_]{1,64}", code) else "internal"
            return _BY_STATUS.get(status, Problem)(code, message[:5000].encode(errors="replace").decode())
    raise Violation("a malformed error")
