"""Admits a sandbox's request for an MCP server. The MCP SDK is large, and is loaded only with the first of them."""

import asyncio
import importlib
import logging
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aiohttp import web

from sandboxd.config import Config
from sandboxd.errors import Invalid, NotFound, Problem, TooLarge, TooMany
from sandboxd.gateway.base import GatewayPolicy, McpCaller
from sandboxd.gateway.open_calls import OpenCalls
from sandboxd.rules.event_types import McpCalled
from sandboxd.tasks import TaskSet

if TYPE_CHECKING:
    from sandboxd.gateway.mcp.proxy import McpProxy

log = logging.getLogger(__name__)

LARGEST_REQUEST = 4 * 2**20
OPEN_REQUESTS = 64
"""Of one sandbox."""
_UPLOAD_SECONDS = 60
_RESULT_FIRST_SECONDS = 0.001
_JSON_RPC_SERVER_ERROR = -32000


class McpRoute:
    def __init__(self, config: Config, policy: GatewayPolicy, open_calls: OpenCalls) -> None:
        self._config, self._policy, self._open_calls = config, policy, open_calls
        self._proxy: McpProxy | None = None
        self._open: Counter[str] = Counter()
        self._writes, self._unwritten = TaskSet(), 0

    async def handle(self, sandbox_id: str, request: web.BaseRequest) -> web.StreamResponse:
        self._open[sandbox_id] += 1
        try:
            if self._open[sandbox_id] > OPEN_REQUESTS:
                raise TooMany("busy", f"a sandbox may have {OPEN_REQUESTS} MCP requests open at once")
            return await self._admit(sandbox_id, request)
        except Problem as problem:
            error = {"code": _JSON_RPC_SERVER_ERROR, "message": f"sandboxd: {problem.message}"}
            return web.json_response({"jsonrpc": "2.0", "id": None, "error": error}, status=problem.status)
        finally:
            self._open[sandbox_id] -= 1
            if not self._open[sandbox_id]:
                del self._open[sandbox_id]

    async def _admit(self, sandbox_id: str, request: web.BaseRequest) -> web.StreamResponse:
        server = request.path.removeprefix("/mcp/")
        if server not in self._config.mcp:
            raise NotFound("unknown_mcp", "the server's configuration names no such MCP server")
        if request.method != "POST":  # There is no session to end, and nothing is sent unasked.
            return web.Response(status=405, headers={"allow": "POST"})
        token = request.headers.get("authorization", "").partition(" ")[2]
        caller = await self._open_calls.decide(lambda: self._policy.admit_mcp(sandbox_id, token, server))
        with self._open_calls.track(caller.thread_id):
            body = await _read(request)
            return await (self._proxy or await self._load()).respond(server, caller, request, body)

    async def _load(self) -> "McpProxy":
        await asyncio.to_thread(importlib.import_module, "sandboxd.gateway.mcp.proxy")
        from sandboxd.gateway.mcp.proxy import McpProxy

        self._proxy = self._proxy or McpProxy(self._config, self._record)
        return self._proxy

    async def _record(self, caller: McpCaller, call: McpCalled) -> None:
        """Log a call, also one whose caller has gone. Its result waits for that only while the store is far behind."""

        async def write() -> None:
            self._unwritten += 1
            try:
                await asyncio.sleep(_RESULT_FIRST_SECONDS)
                await self._policy.record_mcp(caller, call)
            except Problem as problem:
                log.error("An MCP call of thread %s was not recorded (%s): %s", caller.thread_id, problem.message, call)
            finally:
                self._unwritten -= 1

        writing = self._writes.start(write())
        if self._unwritten > OPEN_REQUESTS:
            await asyncio.shield(writing)

    def cut(self, thread_ids: Iterable[str]) -> None:
        if self._proxy:
            self._proxy.cut(thread_ids)

    async def close(self) -> None:
        if self._proxy:
            await self._proxy.close()
        await self._writes.wait()


async def _read(request: web.BaseRequest) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > LARGEST_REQUEST:
                    raise TooLarge("too_large", f"an MCP request may have {LARGEST_REQUEST >> 20} MiB")
    except (TimeoutError, web.RequestPayloadError):
        raise Invalid("invalid_request", "the request's body did not arrive whole") from None
    return bytes(body)
