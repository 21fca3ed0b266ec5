"""Goes with each request from start to end: cuts it short if its token ends, and writes the audit log."""

import asyncio
import re
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxd.api.middleware import client_address
from sandboxd.api.middleware.token_limits import Visit, Visits
from sandboxd.api.problems import respond
from sandboxd.errors import Unauthorized

_NEW_ID = re.compile(rb'\{"id":"([a-z]{2}-[0-9a-f]{14})"')
_POLICY_VIOLATION = 1008


class Escort:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._visits: Visits | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visits = self._visits = self._visits or Visits(scope["app"].state.plane)
        visit = scope["sandboxd.visit"] = Visit(visits, scope, asyncio.timeout(None))
        status, recorded = None, False

        async def watched(message: Message) -> None:
            nonlocal status, recorded
            if message["type"].endswith("response.start"):
                status = message["status"]
            elif message["type"] == "websocket.accept":  # It may stay open for days.
                status, recorded = 101, True
                client_address.of(scope).authenticated()
                await visit.record_outcome(status)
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
                await visit.record_outcome(status)
