"""Serves the connections that sandboxes tunnel to the gateway and to the egress proxy."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from sandboxd.config import Config
from sandboxd.errors import Invalid, NotFound, Problem, Unavailable
from sandboxd.gateway import call_progress, destinations, model_request, passthrough
from sandboxd.gateway.base import Caller, GatewayPolicy, ModelCall
from sandboxd.gateway.calls import MAX_BODY, Call
from sandboxd.gateway.counted_input import Conversations
from sandboxd.gateway.egress import EgressProxy
from sandboxd.gateway.mcp.route import McpRoute
from sandboxd.gateway.open_calls import OpenCalls
from sandboxd.models.catalog import Catalog
from sandboxd.models.upstreams import ENDPOINTS
from sandboxd.outbound import Outbound
from sandboxd.tasks import background

if TYPE_CHECKING:
    from sandboxd.workspaces import Workspaces

log = logging.getLogger(__name__)

# Pi asks for OpenRouter's Claude models at /api/v1/v1/messages.
_MODEL_PATH = re.compile(r"/models/([^/]+)(?:/api)?(?:/v1){1,2}/(.+)")
_HELD_BY_SANDBOX = 2 * MAX_BODY
_UPLOAD_SECONDS = 120


class Gateway:
    def __init__(
        self,
        config: Config,
        policy: GatewayPolicy,
        catalog: Catalog,
        workspaces: "Workspaces",
        resolve: destinations.Resolver = destinations.system_resolver,
    ) -> None:
        self._policy = policy
        self._catalog = catalog
        self._workspaces = workspaces
        self._open_calls = OpenCalls()
        self._conversations = Conversations()
        self._outbound = Outbound(config.egress)
        self._proxy = EgressProxy(config, policy, self._open_calls, resolve)
        self.setup_runs = self._proxy.setup_runs
        self._mcp = McpRoute(config, policy, self._open_calls)
        self._held: Counter[str] = Counter()
        self._closed = False

    def protocol(self, sandbox_id: str, to: str) -> asyncio.Protocol:
        """What speaks on one connection from this sandbox; `to` is `gateway` or `proxy`."""
        if to == "proxy":
            return asyncio.StreamReaderProtocol(asyncio.StreamReader(), partial(self._proxy.serve, sandbox_id))
        # Cancellation ends the upstream's work, and its cost, as soon as the harness hangs up.
        server: web.Server = web.Server(partial(self._handle, sandbox_id), handler_cancellation=True, access_log=None)
        return server()

    def cut(self, thread_ids: Iterable[str]) -> None:
        """Ends these threads' model calls, MCP sessions and proxied connections."""
        thread_ids = list(thread_ids)
        self._open_calls.cut(thread_ids)
        self._mcp.cut(thread_ids)

    def is_calling(self, sandbox_id: str) -> bool:
        """Whether a model call of this sandbox is in flight."""
        return sandbox_id in self._held

    async def close(self) -> None:
        """Returns once every call in flight is cut and recorded."""
        self._closed = True
        await self._open_calls.close()
        await self._mcp.close()
        await self._outbound.close()

    async def _handle(self, sandbox_id: str, request: web.BaseRequest) -> web.StreamResponse:
        path = _MODEL_PATH.fullmatch(request.path)
        is_git = request.path.startswith("/git/")
        try:
            if self._closed:
                raise Unavailable("restarting", "the server is restarting; try again")
            with self._open_calls.track(None):
                if is_git:
                    from sandboxd.gateway import git

                    async with self._workspaces.slots.take(sandbox_id):
                        grant = await self._policy.git(sandbox_id)
                        may_reach = partial(self._proxy.may_reach, sandbox_id)
                        return await git.handle(request, grant, self._workspaces, may_reach)
                if request.path.startswith("/mcp/"):
                    return await self._mcp.handle(sandbox_id, request)
                return await self._call(sandbox_id, request, path)
        except Problem as problem:
            if is_git:
                return web.Response(status=problem.status, text=f"sandboxd: {problem.message}\n")
            endpoint = path[2] if path else ""
            if problem.code == "not_forwarded":
                return passthrough.error_reply(endpoint, 404, "invalid_request", problem.message, retry=False)
            return passthrough.refusal(endpoint, problem)

    async def _call(self, sandbox_id: str, request: web.BaseRequest, path: re.Match[str] | None) -> web.StreamResponse:
        upstream = self._catalog.upstreams.get(path[1]) if path else None
        if not path or not upstream or request.method != "POST" or path[2] not in ENDPOINTS[upstream.protocol]:
            raise NotFound("not_forwarded", "the gateway forwards only the model calls of its configured upstreams")
        bearer = request.headers.get("authorization", "").partition(" ")[2]
        token = request.headers.get("x-api-key") or bearer
        caller = await self._open_calls.decide(lambda: self._policy.admit(sandbox_id, token))
        body = bytearray()
        try:
            with self._open_calls.track(caller.thread_id):
                await self._read(sandbox_id, request, body)
                may_call = partial(self._catalog.may_call, caller.provider, upstream)
                asked = model_request.read(upstream, path[2], body, caller, may_call)
                earlier = self._conversations.of((caller.thread_id, upstream.name, asked.model, asked.trimming))
                call = Call(upstream, asked, earlier, partial(self._record, caller))
                if asked.is_free:
                    return await call.run(request, self._outbound)
                return await self._run_reserved(caller, call, request)
        finally:
            self._held[sandbox_id] -= len(body)
            if not self._held[sandbox_id]:
                del self._held[sandbox_id]

    async def _run_reserved(self, caller: Caller, call: Call, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await self._policy.reserve(caller, call.most_cost(), call.so_far(ahead=call_progress.FIRST_SECONDS))
        except BaseException:
            with suppress(Unavailable):  # The server is closing, and the next one clears up.
                await self._patiently(partial(self._policy.release, caller))
            raise
        handler = asyncio.current_task()

        async def note(ahead: float) -> None:
            reserved = await self._policy.note(caller, call.most_cost(), call.so_far(ahead=ahead))
            if not reserved and call.is_open and handler:
                handler.cancel()

        async with background(call_progress.keep_noting(note)):
            return await call.run(request, self._outbound)

    async def _read(self, sandbox_id: str, request: web.BaseRequest, body: bytearray) -> None:
        too_large = Invalid("context", f"the request is too large: the limit is {MAX_BODY >> 20} MiB")
        if (request.content_length or 0) > MAX_BODY:
            raise too_large
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._held[sandbox_id] += len(chunk)
                    if len(body) > MAX_BODY:
                        raise too_large
                    if self._held[sandbox_id] > _HELD_BY_SANDBOX:
                        raise Unavailable("busy", "this sandbox has too much in model calls at once; try again")
        except (TimeoutError, web.RequestPayloadError):
            raise Invalid("invalid_request", "the request's body did not arrive whole") from None

    async def _record(self, caller: Caller, call: ModelCall) -> None:
        """Records a finished call.

        While the store is down, the end of the reply waits here, so its thread cannot go on spending unseen.
        """
        try:
            await self._patiently(partial(self._policy.record, caller, call))
        except Exception:
            log.exception("A model call of thread %s was not recorded: %s", caller.thread_id, call)

    async def _patiently(self, change: Callable[[], Awaitable[None]]) -> None:
        """Carries a change through, even if the store is down for a while or the caller is cancelled."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Unavailable),
            wait=wait_exponential(0.1, max=2),
            stop=lambda _: self._closed,
            reraise=True,
        )
        await self._open_calls.finish(retrying(change))
