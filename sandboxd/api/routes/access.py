"""Working in a sandbox directly: streamed commands, files and ports."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Path, Query, Request, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from pydantic import Field, ValidationError
from starlette.requests import ClientDisconnect

from sandboxd.api.deps import ThePlane, UsedSandbox, Who
from sandboxd.api.routes.sandboxes import Exec
from sandboxd.control import requests
from sandboxd.control.plane import Plane
from sandboxd.control.sandboxes import copies, sandbox_actions
from sandboxd.errors import Invalid, Problem
from sandboxd.link import remote
from sandboxd.link.remote import Frame
from sandboxd.link.session import Link
from sandboxd.rules.principal import Principal
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.tasks import race

router = APIRouter()

_TAR = {"content": {"application/x-tar": {"schema": {"type": "string", "format": "binary"}}}}
_BEAT_SECONDS = 2
_FIRST_MESSAGE_SECONDS = 30

Cells = Annotated[int, Field(ge=0, le=65535)]
FilePath = Annotated[str, Query(min_length=1, max_length=4096, description="Absolute, or from the workspace.")]
M = TypeVar("M", bound=requests.Request)


class Start(Exec):
    stdin: bool = False  # type: ignore[assignment]
    timeout: None = None
    tty: tuple[Cells, Cells] | None = None


class Resize(requests.Request):
    tty: tuple[Cells, Cells]


async def _isolated(sandbox: UsedSandbox) -> Sandbox:
    sandbox_actions.require_isolated(sandbox)
    return sandbox


Isolated = Annotated[Sandbox, Depends(_isolated)]


class _Download(StreamingResponse):
    """A streamed file download.

    Holds the sandbox until the response is over. A failure part-way leaves the body visibly unfinished.
    """

    def __init__(self, first: bytes, rest: AsyncIterator[bytes], held: AsyncExitStack) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            yield first
            async for chunk in rest:
                yield chunk

        super().__init__(chunks(), media_type="application/x-tar")
        self._held = held

    async def __call__(self, *connection: Any) -> None:
        async with self._held:
            with suppress(Problem, ClientDisconnect):
                await super().__call__(*connection)


@router.get("/sandboxes/{id}/files", response_class=StreamingResponse, responses={200: _TAR})
async def read_files(plane: ThePlane, who: Who, sandbox: Isolated, path: FilePath) -> StreamingResponse:
    """A file or a folder, as a tar stream."""
    async with AsyncExitStack() as held:
        link = await held.enter_async_context(sandbox_actions.enter(plane.lender, who, sandbox))
        chunks = await held.enter_async_context(aclosing(copies.read(link, path)))
        return _Download(await anext(chunks, b""), chunks, held.pop_all())


@router.put("/sandboxes/{id}/files", status_code=204, openapi_extra={"requestBody": _TAR})
async def write_files(plane: ThePlane, who: Who, sandbox: Isolated, path: FilePath, request: Request) -> None:
    """Unpack a tar stream into `path` if that is a folder or ends in a slash, and otherwise as `path`."""
    async with sandbox_actions.enter(plane.lender, who, sandbox) as link:
        with suppress(ClientDisconnect):
            await copies.write(link, path, request.stream(), plane.config.limits.upload)


@asynccontextmanager
async def _session(plane: Plane, who: Principal, sandbox: Sandbox, socket: WebSocket) -> AsyncIterator[Link]:
    async with sandbox_actions.enter(plane.lender, who, sandbox) as link:
        with suppress(WebSocketDisconnect):
            await socket.accept()
            try:
                yield link
            except Problem as problem:
                await _sent(
                    socket.send_json({"status": problem.status, "code": problem.code, "detail": problem.message})
                )
            await _sent(socket.close())


async def _sent(sending: Awaitable[None]) -> None:
    try:
        await sending
    except RuntimeError:  # how a send fails once the connection is known to be closed
        raise WebSocketDisconnect from None


async def _receive(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message.get("text") or message.get("bytes") or b""


def _parse(model: type[M], message: str | bytes) -> M:
    try:
        return model.model_validate_json(message)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))[:80] or "the message"
        raise Invalid("invalid_request", f"{place}: {fault['msg']}") from None


async def _relay(socket: WebSocket, *directions: Coroutine[None, None, None]) -> None:
    """Relay a WebSocket until one direction returns.

    Heartbeats find a caller that left while its input was being held back.
    """

    async def beat() -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            await _sent(socket.send_text("{}"))

    await race(*directions, beat())


@router.websocket("/sandboxes/{id}/process")
async def process(
    plane: ThePlane, who: Who, sandbox: Isolated, socket: WebSocket, traceparent: Annotated[str | None, Header()] = None
) -> None:
    async def outward() -> None:
        async for kind, data in remote.frames(stream):
            if kind == Frame.EXIT:
                return await _sent(socket.send_json({"exit_code": remote.exit_code(data)}))
            await _sent(socket.send_bytes(bytes([kind]) + data))

    async def inward() -> None:
        while True:
            message = await _receive(socket)
            if isinstance(message, str):
                frame = Frame.RESIZE, remote.SIZE.pack(*_parse(Resize, message).tty)
            elif message.startswith(b"\0"):
                frame = Frame.STDIN, message[1:]
            else:
                raise Invalid("invalid_request", "a binary message must start with the byte 0")
            with suppress(Problem):  # the command is over, and its last output is still on its way
                await remote.send(stream, *frame)

    async with _session(plane, who, sandbox, socket) as link:
        try:
            start = _parse(Start, await asyncio.wait_for(_receive(socket), _FIRST_MESSAGE_SECONDS))
        except TimeoutError:
            raise Invalid("invalid_request", "no command was sent") from None
        env = sandbox_actions.command_env(traceparent) | start.env
        stream = await link.open(
            "process", {"argv": start.argv, "cwd": start.cwd, "env": env, "stdin": start.stdin, "tty": start.tty}
        )
        try:
            await _relay(socket, outward(), inward())
        finally:
            stream.abort()


@router.websocket("/sandboxes/{id}/ports/{port}")
async def forward(
    plane: ThePlane, who: Who, sandbox: Isolated, socket: WebSocket, port: Annotated[int, Path(ge=1, le=65535)]
) -> None:
    async def outward() -> None:
        data = (await stream.read()).removeprefix(remote.CONNECTED)
        await _sent(socket.send_json({"connected": True}))
        while data := data or await stream.read():
            await _sent(socket.send_bytes(data))
            data = b""
        await _sent(socket.send_bytes(b""))
        await stream.wait_closed()

    async def inward() -> None:
        while True:
            message = await _receive(socket)
            with suppress(Problem):  # an app that stops reading may still have an answer on its way
                if not message:
                    stream.end()
                elif isinstance(message, bytes):
                    await stream.write(message)

    async with _session(plane, who, sandbox, socket) as link:
        stream = await link.open("connect", {"port": port})
        try:
            await _relay(socket, outward(), inward())
        finally:
            stream.abort()
