"""Serves the administrator's MCP servers to sandboxes, with only the tools that each thread may call.

Towards a sandbox it keeps no session, so a harness goes on after the server's restart, and on another replica.
"""

import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from aiohttp import web
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError

from sandboxd import __version__
from sandboxd.config import Config
from sandboxd.errors import Problem
from sandboxd.gateway.base import McpCaller
from sandboxd.gateway.mcp import asgi, plain_calls
from sandboxd.gateway.mcp.sessions import Endpoint
from sandboxd.gateway.mcp.upstream import McpUpstream
from sandboxd.gateway.passthrough import without_secrets
from sandboxd.outbound import Outbound
from sandboxd.rules.event_types import McpCalled
from sandboxd.tasks import TaskSet

Recorder = Callable[[McpCaller, McpCalled], Awaitable[None]]
_Context = ServerRequestContext[Any, Any]

_CALLER = "sandboxd.caller"
_SECURITY = TransportSecuritySettings(enable_dns_rebinding_protection=False)  # No browser reaches it without a token.


def _caller_of(context: _Context) -> McpCaller:
    assert context.request
    caller: McpCaller = context.request.scope[_CALLER]
    return caller


def _failed(cause: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=f"sandboxd: {cause}")], is_error=True)


class _ProxiedServer:
    """One server as sandboxes see it."""

    def __init__(self, upstream: McpUpstream, record: Recorder) -> None:
        self.upstream, self._record = upstream, record
        self._server: Server[Any] = Server(
            upstream.endpoint.name, version=__version__, on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )
        self._server.middleware = [self._with_instructions]

    async def respond(self, caller: McpCaller, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        return await asgi.respond(request, self._answer(caller, request, body), self.upstream.endpoint.secrets)

    async def _answer(self, caller: McpCaller, request: web.BaseRequest, body: bytes) -> asgi.Answer:
        if call := plain_calls.read(request.headers.get("mcp-protocol-version", ""), body):
            result = await self._call(caller, call.params)
            try:
                return 200, call.answer(result)
            except ValueError:
                return 200, call.answer(_failed(f"the result does not fit version {call.version} of MCP"))
        manager = StreamableHTTPSessionManager(
            self._server,
            json_response=True,
            stateless=True,
            security_settings=_SECURITY,
            max_request_body_size=len(body) + 1,
        )
        async with manager.run():
            return await asgi.ask(manager.handle_request, request, body, {_CALLER: caller})

    async def _with_instructions(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        if ctx.method in ("initialize", "server/discover"):
            with suppress(Problem):  # The listing that follows reports it.
                self._server.instructions = (await self.upstream.offer()).instructions
        return await call_next(ctx)

    async def _list_tools(self, context: _Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        caller, began = _caller_of(context), time.monotonic()
        try:
            return types.ListToolsResult(tools=await self.upstream.tools(caller.grant))
        except Problem as problem:
            await self._log(caller, None, began, problem.code, problem.message)
            raise MCPError(types.INTERNAL_ERROR, f"sandboxd: {problem.message}") from None

    async def _call_tool(self, context: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        return await self._call(_caller_of(context), params)

    async def _call(self, caller: McpCaller, params: types.CallToolRequestParams) -> types.CallToolResult:
        began = time.monotonic()
        failure: str | None = "cancelled"
        detail = None
        try:
            result = await self.upstream.call(caller.thread_id, caller.grant, params)
            failure = "tool_error" if result.is_error else None
            return result
        except Problem as problem:
            # The server's own words may quote the arguments, and with them a secret that only the sandbox can mask.
            failure, detail = problem.code, None if problem.code == "tool_error" else problem.message
            return _failed(problem.message)
        finally:
            await self._log(caller, params.name, began, failure, detail)

    async def _log(
        self, caller: McpCaller, tool: str | None, began: float, failure: str | None, detail: str | None
    ) -> None:
        endpoint = self.upstream.endpoint
        event = McpCalled(
            type="mcp.call",
            server=endpoint.name,
            tool=tool and tool[:200].encode(errors="replace").decode(),
            duration=time.monotonic() - began,
            failure=failure,
            detail=detail and without_secrets(detail.encode(errors="replace"), endpoint.secrets).decode(),
        )
        await self._record(caller, event)


class McpProxy:
    def __init__(self, config: Config, record: Recorder) -> None:
        self._tasks, self._outbound = TaskSet(), Outbound(config.egress)
        self._servers = {
            name: _ProxiedServer(McpUpstream(Endpoint(name, server, self._outbound), self._tasks), record)
            for name, server in config.mcp.items()
        }

    async def respond(
        self, server: str, caller: McpCaller, request: web.BaseRequest, body: bytes
    ) -> web.StreamResponse:
        return await self._servers[server].respond(caller, request, body)

    def cut(self, thread_ids: Iterable[str]) -> None:
        """End these threads' sessions."""
        for thread_id in thread_ids:
            for server in self._servers.values():
                server.upstream.end_session(thread_id)

    async def close(self) -> None:
        await self._tasks.close()
        await self._outbound.close()
