"""A link to a sandbox that another replica keeps: calls and streams cross to that replica over one WebSocket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from sandboxd.control.auth.signing import Signer
from sandboxd.control.links import relay_access
from sandboxd.errors import Forbidden, Problem
from sandboxd.link.session import Calls, Link, Streams
from sandboxd.link.stream import Stream
from sandboxd.rules.link_messages import ConnectParams, ProcessParams
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import replicas
from sandboxd.store.base import Store
from sandboxd.tasks import background, race


class _Wire:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def receive(self) -> bytes:
        try:
            return await self._socket.recv(decode=False)
        except WebSocketException:
            return b""

    async def send(self, data: bytes) -> None:
        try:
            await self._socket.send(data)
        except WebSocketException as error:
            raise ConnectionResetError from error

    def close(self) -> None:
        """Do nothing: `borrow` closes the socket."""


@asynccontextmanager
async def borrow(store: Store, signer: Signer, sandbox: Sandbox) -> AsyncIterator[Link | None]:
    """Open a link through the replica that keeps the sandbox. Yields None if that is gone, or has lost its link."""
    url = await store.read(replicas.url_of, sandbox.owner or "")
    socket = None
    try:
        socket = url and await connect(
            f"ws{url.removeprefix('http')}/v1/replica-links/{sandbox.id}",
            additional_headers=relay_access.headers(signer, sandbox.id),
            proxy=None,
            compression=None,
            ping_interval=None,
            max_size=None,
            open_timeout=3,
        )
    except (OSError, WebSocketException) as error:
        if isinstance(error, InvalidStatus) and error.response.status_code == 403:
            raise Forbidden("forbidden", f"the replica that keeps sandbox {sandbox.id} refuses you its use") from None
    if not socket:
        yield None
        return
    link = Link(_Wire(socket), server=False)
    link.serve({}, {})
    try:
        yield link
    finally:
        link.close()
        await socket.close()


async def lend(held: Link, borrower: Link, loan: relay_access.Loan) -> None:
    """Pass a borrower's calls and streams on, until it lets go or the sandbox's link ends."""

    async def process(params: ProcessParams, near: Stream) -> None:
        await _forward(near, await held.open("process", params))

    async def port(params: ConnectParams, near: Stream) -> None:
        await _forward(near, await held.open("connect", params))

    streams: Streams = {}
    if "process" in loan.streams:
        streams["process"] = process
    if "connect" in loan.streams:
        streams["connect"] = port
    calls: Calls = {}
    if "exec" in loan.calls:
        calls["exec"] = lambda params: held.call("exec", params)
    if "checkpoint" in loan.calls:
        calls["checkpoint"] = lambda params: held.call("checkpoint", params)
    if "rewind" in loan.calls:
        calls["rewind"] = lambda params: held.call("rewind", params)
    borrower.serve(calls, streams)
    try:
        await race(held.wait_closed(), borrower.wait_closed())
    finally:
        borrower.close()


async def _forward(near: Stream, far: Stream) -> None:
    async def inward() -> None:
        with suppress(Problem):  # The other direction reports why.
            async for data in near:
                await far.write(data)
            far.end()

    try:
        async with background(inward()):
            async for data in far:
                await near.write(data)
            near.end()
            await far.wait_closed()
    finally:
        far.abort()
