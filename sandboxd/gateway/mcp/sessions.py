"""The gateway's sessions with an MCP server, which carry the administrator's credential."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.types import CallToolRequestParams, CallToolResult, Implementation

from sandboxd import __version__
from sandboxd.config.base import read_secret
from sandboxd.config.mcp import McpServerConfig
from sandboxd.errors import Problem, Unavailable
from sandboxd.gateway.mcp.transport import OutboundTransport
from sandboxd.outbound import Outbound
from sandboxd.tasks import TaskSet, race

CONNECT_SECONDS = 10
IDLE_SECONDS = 900
LARGEST_RESULT = 32 * 2**20

# The SDK logs each session's id, and a traceback for each failure that is reported to the caller anyway.
for _noisy in ("mcp.client", "mcp.shared", "mcp.server.streamable_http_manager", "client", "httpx2"):
    logging.getLogger(_noisy).setLevel(logging.CRITICAL)


class SessionLost(Unavailable):
    """The server no longer knows the session, as after its restart. It has not run the call."""


class Endpoint:
    """Where one MCP server is, and how it is reached."""

    def __init__(self, name: str, config: McpServerConfig, outbound: Outbound) -> None:
        self.name, self.config = name, config
        self._transport = OutboundTransport(outbound, max(config.timeout_seconds, 2 * IDLE_SECONDS))
        self._secret_headers = {header: read_secret(env, None) for header, env in config.headers_env.items()}
        self.secrets = [value for value in self._secret_headers.values() if value]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        """A new session. Any failure of it is raised as a `Problem`."""
        headers = dict(self.config.headers)
        for header, value in self._secret_headers.items():
            if not (value and value.isascii() and value.isprintable()):
                cause = f"the server's variable {self.config.headers_env[header]} holds no value for a header"
                raise Unavailable("missing_key", f"MCP server {self.name} cannot be called: {cause}")
            headers[header] = value
        statuses: list[int] = []

        async def check(response: httpx2.Response) -> None:
            if response.request.method != "POST":
                return
            statuses[:] = [response.status_code]
            # The protocol asks for 404, and the servers made from the TypeScript SDK's examples answer 400.
            status = response.status_code if "mcp-session-id" in response.request.headers else None
            if status == 404 or (status == 400 and b"session" in (await response.aread()).lower()):
                raise SessionLost("unreachable", f"MCP server {self.name} has lost its session")

        try:
            async with (
                httpx2.AsyncClient(
                    headers=headers, transport=self._transport, trust_env=False, event_hooks={"response": [check]}
                ) as http,
                Client(
                    streamable_http_client(str(self.config.url), http_client=http, max_sse_event_size=LARGEST_RESULT),
                    client_info=Implementation(name="sandboxd", version=__version__),
                    validate_tool_results=False,  # The harness checks them.
                    cache=None,
                ) as client,
            ):
                yield client
        except Exception as error:
            raise self._explained(error, statuses) from error

    def _explained(self, error: BaseException, statuses: list[int]) -> Problem:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Problem):
            return error
        if statuses and statuses[0] in (401, 403):
            return Unavailable("auth", f"MCP server {self.name} refused sandboxd's credential ({statuses[0]})")
        # Another error's own text may hold the URL, whose query may be a key.
        cause = str(error)[:300] if isinstance(error, MCPError | httpx2.TransportError) else type(error).__name__
        cause = f"it answered {statuses[0]}" if statuses and statuses[0] >= 400 else cause
        return Unavailable("unreachable", f"MCP server {self.name} cannot be reached: {cause}")


class Session:
    """One thread's session with one server, so that what a server remembers never passes to another thread.

    It ends when it has long been idle, or when its connection fails.
    """

    def __init__(self, endpoint: Endpoint, tasks: TaskSet) -> None:
        self._endpoint = endpoint
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._calls = self._begun = 0
        self._used = self._ending = False
        self.ended = tasks.start(self._hold())
        """Gives the problem to report to the calls that were still open."""

    @property
    def is_open(self) -> bool:
        return not (self._ending or self.ended.done())

    async def _hold(self) -> Problem:
        """Keep the SDK's client open. It must be entered and left by one task."""
        name = self._endpoint.name
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as connecting, self._endpoint.connect() as client:
                connecting.reschedule(None)
                self._client.set_result(client)
                try:
                    while self._used or self._calls:
                        self._used = False
                        await asyncio.sleep(IDLE_SECONDS)
                finally:
                    self._ending = True
        except Problem as problem:
            return problem
        except TimeoutError:
            return Unavailable("unreachable", f"MCP server {name} did not answer within {CONNECT_SECONDS} seconds")
        except asyncio.CancelledError:
            pass
        return Unavailable("unreachable", f"the session with MCP server {name} was closed")

    async def call(self, params: CallToolRequestParams) -> CallToolResult:
        self._calls += 1
        self._used = True
        number = self._begun = self._begun + 1
        try:
            if not self._client.done():
                await race(self._client, self.ended)
            try:
                if self.is_open:
                    return await self._client.result().call_tool(params.name, params.arguments)
            except MCPError:
                with suppress(TimeoutError):  # If the connection has failed, its own error says more.
                    await asyncio.wait_for(asyncio.shield(self.ended), 0.05)
                if self.is_open:
                    raise
            problem = await asyncio.shield(self.ended)
            if number != self._begun:  # A later call found the session gone, so this one may have run.
                raise Unavailable(problem.code, problem.message)
            raise problem
        finally:
            self._calls -= 1
