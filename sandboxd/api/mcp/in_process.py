"""An SDK client whose calls go straight into this server's app, with no socket.

They pass the same middleware and routes as any request, so the token's limits, the audit log and errors are the same.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from typing import NoReturn
from urllib.parse import unquote

from anyio.from_thread import BlockingPortal
from starlette.types import Message, Scope

from sandboxd.client import Client
from sandboxd.client.transport import NotSent, Transport

logger = logging.getLogger(__name__)

_URL = "http://sandboxd.invalid"
_OF_THE_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client", "state")


class _AppTransport(Transport):
    """Takes calls from worker threads, and runs each on the event loop as if it came on the connection of `outer`."""

    def __init__(self, outer: Scope, portal: BlockingPortal, over: asyncio.Event) -> None:
        super().__init__(_URL)
        self._outer, self._portal, self._over = outer, portal, over

    def exchange(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None, timeout: float | None
    ) -> tuple[int, bytes]:
        try:
            answer = self._portal.start_task_soon(self._serve, method, target, headers, body or b"")
        except RuntimeError as error:
            raise NotSent("the MCP request is over") from error
        try:
            return answer.result(timeout)
        except CancelledError as error:
            raise ConnectionError("the server is shutting down") from error

    def open(self, *_: object) -> NoReturn:
        raise NotImplementedError("MCP tools make only JSON calls")

    async def _serve(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        path, _, query = target.partition("?")
        fields = {**headers, "Content-Length": str(len(body))}
        scope = {name: self._outer[name] for name in _OF_THE_CONNECTION} | {
            "method": method,
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in fields.items()],
        }
        unread: list[Message] = [{"type": "http.request", "body": body}]
        status, content, whole = 0, bytearray(), False

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await self._over.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            nonlocal status, whole
            if message["type"] == "http.response.start":
                status = message["status"]
            else:
                content.extend(message.get("body", b""))
                whole = not message.get("more_body")

        try:
            await self._outer["app"](scope, receive, send)
        except Exception:  # The app has answered 500, and leaves the log to its server.
            logger.exception("an MCP tool's request %s %s failed", method, path)
        if not whole:
            raise ConnectionError("the answer was cut off")
        return status, bytes(content)


class _AppClient(Client):
    def __init__(self, token: str, transport: _AppTransport) -> None:
        super().__init__(_URL, token, retry_seconds=0)
        self._transport = transport


@asynccontextmanager
async def client_for(outer: Scope, token: str) -> AsyncIterator[Client]:
    """A client for worker threads, while the request `outer` is served. After it, waits end and other calls finish."""
    over = asyncio.Event()
    async with BlockingPortal() as portal:
        try:
            yield _AppClient(token, _AppTransport(outer, portal, over))
        finally:
            over.set()
