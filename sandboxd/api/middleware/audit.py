"""Middleware that writes each request to the audit log, and cuts the request short if its token ends."""

import asyncio
import re
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxd.api.middleware import client_address
from sandboxd.api.middleware.token_limits import OpenRequest, TokenLimits
from sandboxd.api.problems import respond
from sandboxd.errors import Unauthorized

_NEW_ID = re.compile(rb'\{"id":"([a-z]{2}-[0-9a-f]{14})"')
_POLICY_VIOLATION = 1008


class AuditMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._token_limits: TokenLimits | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token_limits = self._token_limits = self._token_limits or TokenLimits(scope["app"].state.plane)
        opened = scope["sandboxd.request"] = OpenRequest(token_limits, scope, asyncio.timeout(None))
        status, recorded = None, False

        async def watched(message: Message) -> None:
            nonlocal status, recorded
            if message["type"].endswith("response.start"):
                status = message["status"]
            elif message["type"] == "websocket.accept":  # It may stay open for days.
                status, recorded = 101, True
                client_address.of(scope).authenticated()
                await opened.record_outcome(status)
            elif status == 201 and (made := _NEW_ID.match(message.get("body", b""))):
                opened.target = made[1].decode()
            await send(message)

        try:
            async with opened.cutoff:
                await self._app(scope, receive, watched)
        except TimeoutError:
            if not opened.cutoff.expired():
                raise
            cause = opened.ended_by or Unauthorized("bad_token", "the token has expired; run `sandboxd login`")
            # A body that has begun is left unfinished, so that nobody takes it for whole.
            with suppress(RuntimeError, OSError):  # The caller has gone.
                if status is None:
                    await respond(cause.status, cause.code, cause.message)(scope, receive, watched)
                elif status == 101:
                    await send({"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": cause.code})
        finally:
            token_limits.leave(opened)
            if not recorded:
                await opened.record_outcome(status)
