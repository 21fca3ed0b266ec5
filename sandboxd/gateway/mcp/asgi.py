"""Answers one of the gateway's MCP requests, and lets the MCP SDK's ASGI app make that answer."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress

from aiohttp import web
from starlette.types import ASGIApp, Message

from sandboxd.gateway.passthrough import without_secrets
from sandboxd.tasks import background

_KEEP_ALIVE_SECONDS = 10

Answer = tuple[int, bytes]
"""A status, and JSON or nothing."""


async def ask(app: ASGIApp, request: web.BaseRequest, body: bytes, extra: Mapping[str, object]) -> Answer:
    """The app's answer. `extra` is added to the request's scope."""
    scope = {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": b"",
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
        **extra,
    }
    unread: list[Message] = [{"type": "http.request", "body": body}]
    status, parts = 500, []

    async def receive() -> Message:
        return unread.pop() if unread else await asyncio.Future()  # A hang-up cancels the whole request.

    async def send(message: Message) -> None:
        nonlocal status
        if message["type"] == "http.response.start":
            status = message["status"]
        else:
            parts.append(message.get("body", b""))

    await app(scope, receive, send)
    return status, b"".join(parts)


async def respond(request: web.BaseRequest, coming: Awaitable[Answer], secrets: Iterable[str]) -> web.StreamResponse:
    """Send an answer, without `secrets`.

    A slow answer becomes an event stream that is kept alive, since clients give up on a response that has not begun.
    """
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})

    async def keep_alive() -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                await stream.prepare(request)
                await stream.write(b": waiting\n\n")

    async with background(keep_alive()):
        status, answer = await coming
    answer = without_secrets(answer, secrets)
    if not stream.prepared:
        return web.Response(status=status, body=answer, content_type="application/json" if answer else None)
    with suppress(ConnectionError):
        await stream.write_eof(b"event: message\ndata: " + answer + b"\n\n")
    return stream
