"""Goes with each request from start to end: cuts it short if its token ends, and writes the audit log."""

import asyncio
import logging
import re
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxd.api.problems import respond
from sandboxd.api.visits import Visit, Visits
from sandboxd.control import audit
from sandboxd.control.plane import Plane
from sandboxd.errors import Problem, Unauthorized

logger = logging.getLogger(__name__)

_UNRECORDED = ("/ack", "/inbox/read", "/mcp", "/console/markdown")
"""Marking as read and rendering text are no deeds, and an MCP tool is recorded by the requests that it makes."""
_NEW_ID = re.compile(rb'\{"id":"([a-z]{2}-[0-9a-f]{14})"')
_POLICY_VIOLATION = 1008


class Escort:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._visits: Visits | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visits = self._visits = self._visits or Visits(scope["app"].state.plane)
        visit = scope["sandboxd.visit"] = Visit(visits, scope, asyncio.timeout(None))
        began, status, recorded = time.time(), None, False

        async def watched(message: Message) -> None:
            nonlocal status, recorded
            if message["type"].endswith("response.start"):
                status = message["status"]
            elif message["type"] == "websocket.accept":  # It may stay open for days.
                status, recorded = 101, True
                await self._record(visit, began, status)
            elif status == 201 and (made := _NEW_ID.match(message.get("body", b""))):
                visit.target = made[1].decode()
            await send(message)

        try:
            async with visit.cutoff:
                await self._app(scope, receive, watched)
        except TimeoutError:
            if not visit.cutoff.expired():
                raise
            cause = visit.ended_by or Unauthorized("bad_token", "the token has expired; run `sandboxd login`")
            # A body that has begun is left unfinished, so that nobody takes it for whole.
            with suppress(RuntimeError, OSError):  # The caller has gone.
                if status is None:
                    await respond(cause.status, cause.code, cause.message)(scope, receive, watched)
                elif status == 101:
                    await send({"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": cause.code})
        finally:
            visits.leave(visit)
            if not recorded:
                await self._record(visit, began, status)

    async def _record(self, visit: Visit, at: float, status: int | None) -> None:
        scope, who = visit.scope, visit.who
        method, route = scope.get("method", "GET"), scope.get("route")
        changes = method not in ("GET", "HEAD") and not getattr(route, "path", "").endswith(_UNRECORDED)
        if who is None or route is None or not (changes or visit.audited):
            return
        entry = visit.entry(who, route.name, visit.target, at, status)
        plane: Plane = scope["app"].state.plane
        try:
            await plane.store.write(audit.record, entry)
        except Problem as problem:
            logger.error("the audit log has lost %s: %s", entry, problem.message)
