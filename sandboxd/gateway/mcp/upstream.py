"""One of the administrator's MCP servers: its tools, and each thread's session with it."""

import asyncio
import time
from dataclasses import dataclass

from mcp.shared.exceptions import MCPError
from mcp.types import CallToolRequestParams, CallToolResult, Tool
from pydantic import ValidationError

from sandboxd.errors import Forbidden, Problem, Unavailable
from sandboxd.gateway.mcp.sessions import CONNECT_SECONDS, Endpoint, Session, SessionLost
from sandboxd.rules.mcp_tools import ToolGrant, matches
from sandboxd.tasks import TaskSet

_FRESH_SECONDS = 60
_RETRY_SECONDS = 2
"""A failed listing is not tried again sooner, so that a harness's start waits for a silent server only once."""
_PATIENCE_WITH_OLD_LIST = 0.5
_MOST_PAGES = 100


@dataclass(frozen=True)
class Offer:
    """What a server says of itself."""

    instructions: str | None
    tools: list[Tool]


class McpUpstream:
    def __init__(self, endpoint: Endpoint, tasks: TaskSet) -> None:
        self.endpoint, self._tasks = endpoint, tasks
        self._sessions: dict[str, Session] = {}
        self._offer: Offer | None = None
        self._listing: asyncio.Task[Problem | None] | None = None
        self._list_again_at = 0.0

    async def offer(self) -> Offer:
        """The server's instructions and tools. While it is down, they are the last that it gave."""
        if self._listing is None or (self._listing.done() and time.monotonic() >= self._list_again_at):
            self._listing = self._tasks.start(self._list())
        listing = self._listing
        if not listing.done():
            await asyncio.wait([listing], timeout=_PATIENCE_WITH_OLD_LIST if self._offer else None)
        if self._offer is None:
            raise listing.result() or AssertionError("a listing ended with neither tools nor a problem")
        return self._offer

    async def _list(self) -> Problem | None:
        wait = _RETRY_SECONDS
        try:
            async with asyncio.timeout(CONNECT_SECONDS), self.endpoint.connect() as client:
                tools, cursor = [], None
                for _ in range(_MOST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        break
                self._offer, wait = Offer(client.instructions, tools), _FRESH_SECONDS
        except Problem as problem:
            return problem
        except TimeoutError:
            name = self.endpoint.name
            return Unavailable("unreachable", f"MCP server {name} did not answer within {CONNECT_SECONDS} seconds")
        finally:
            self._list_again_at = time.monotonic() + wait
        return None

    def _names(self, grant: ToolGrant, tool: str) -> bool:
        allowed = self.endpoint.config.tools
        return grant.names(tool) and (allowed is None or matches(allowed, tool))

    async def tools(self, grant: ToolGrant) -> list[Tool]:
        """The tools that this grant allows."""
        named = (tool for tool in (await self.offer()).tools if self._names(grant, tool.name))
        return [
            tool for tool in named if not grant.only_reading or (tool.annotations and tool.annotations.read_only_hint)
        ]

    async def call(self, thread_id: str, grant: ToolGrant, params: CallToolRequestParams) -> CallToolResult:
        """Call a tool in the thread's own session. Every refusal and failure is raised as a `Problem`."""
        name, seconds = self.endpoint.name, self.endpoint.config.timeout_seconds
        allowed = self._names(grant, params.name)
        if allowed and grant.only_reading:
            allowed = any(tool.name == params.name for tool in await self.tools(grant))
        if not allowed:
            raise Forbidden("withheld", f"this thread may not call that tool of MCP server {name}")
        try:
            async with asyncio.timeout(seconds):
                try:
                    return await self._session(thread_id).call(params)
                except SessionLost:
                    return await self._session(thread_id).call(params)
        except TimeoutError:
            late = f"MCP server {name} did not answer within {seconds:g} seconds; the call may have taken effect"
            raise Unavailable("timeout", late) from None
        except MCPError as error:
            raise Problem("tool_error", f"MCP server {name} refused the call: {error.message[:2000]}") from None
        except (ValidationError, RuntimeError):
            raise Problem("tool_error", f"MCP server {name} gave an answer that is no tool's result") from None

    def _session(self, thread_id: str) -> Session:
        def forget(_: object) -> None:
            if self._sessions.get(thread_id) is session:
                del self._sessions[thread_id]

        session = self._sessions.get(thread_id)
        if session is None or not session.is_open:
            session = self._sessions[thread_id] = Session(self.endpoint, self._tasks)
            session.ended.add_done_callback(forget)
        return session

    def end_session(self, thread_id: str) -> None:
        if session := self._sessions.pop(thread_id, None):
            session.ended.cancel()
