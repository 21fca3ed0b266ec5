"""Refuses oversized and malformed requests before a route spends anything on them."""

import re

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxd.api.deps import caller
from sandboxd.api.middleware import token_limits
from sandboxd.api.middleware.audit import AuditMiddleware
from sandboxd.api.problems import respond
from sandboxd.errors import TooLarge

ANONYMOUS_BYTES = 64 * 2**10
"""How much of a body is read before its sender is authenticated. Routes parse the body first."""
_THREAD_TOKEN = re.compile(rb"sbx_thread_th-[0-9a-f]{14}_[0-9a-f]{48}")


class RequestChecks:
    def __init__(self, app: ASGIApp, request_bytes: int) -> None:
        self._app = AuditMiddleware(app)
        self._limit = request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "\x00" in scope["path"] or b"%00" in scope["query_string"]:
            return await respond(400, "invalid_request", "a URL cannot hold NUL")(scope, receive, send)
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received, tail = 0, b""

        async def counted() -> Message:
            nonlocal received, tail
            # A route with no JSON body streams what it gets, and keeps its own limit.
            if getattr(scope.get("route"), "body_field", None) is None:
                return await receive()
            if not received:
                self._check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            received += len(message.get("body", b""))
            self._check(received)
            body = tail + message.get("body", b"")
            token_limits.of(scope).quotes_token |= bool(_THREAD_TOKEN.search(body))
            tail = body[-100:]
            if received > ANONYMOUS_BYTES:
                await caller(HTTPConnection(scope))
            return message

        await self._app(scope, counted, send)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge("too_large", f"the request is over {self._limit} bytes (limits.request)")
