"""Every live view of a console page on one WebSocket, since a browser opens only six HTTP/1.1 connections to a host.

The page sends a `FeedRequest`. Each message back is the feed's id, a newline, and lines as in server-sent events.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, ValidationError

from sandboxd.api import sessions
from sandboxd.api.deps import ThePlane, Who
from sandboxd.api.middleware import token_limits
from sandboxd.api.routes.events import log_changes, tree_changes
from sandboxd.control.auth import audit, authorize
from sandboxd.control.plane import Plane
from sandboxd.control.requests import Line, Request
from sandboxd.control.threads import following, listing
from sandboxd.errors import Problem
from sandboxd.rules.principal import Principal

root_router = APIRouter()

_MAX_FEEDS = 200
_RECHECK_SECONDS = 5


class FeedRequest(Request):
    id: int
    feed: Literal["roots", "tree", "log"] | None = None
    """None ends the feed with this id."""
    thread: Line = "-"
    after: Annotated[int, Field(ge=0, lt=2**62)] = 0
    roots: listing.Filter = listing.Filter(roots=True)


class _Over(Exception):
    """Raised to end the socket. The page then reconnects, perhaps to another replica."""


async def _roots(plane: Plane, who: Principal, wanted: listing.Filter) -> AsyncIterator[str]:
    """The feed of root threads.

    It gives the ids of the newest, and for those that changed, their views and which have children.
    """
    async with aclosing(following.roots(plane.store, who, wanted)) as changes:
        async for change in changes:
            views = [view.model_dump() for view in change.changed]
            message = {"ids": change.ids, "threads": views, "leads": change.leads, "more": change.more}
            yield f"data: {json.dumps(message)}\n\n"


async def _feed(socket: WebSocket, plane: Plane, who: Principal, feed: FeedRequest) -> AsyncIterator[str]:
    if feed.feed == "roots":
        return _roots(plane, who, feed.roots)
    if feed.feed == "tree":
        return tree_changes(plane, await plane.store.read(authorize.thread_grant, who, "see", feed.thread))
    grant = await plane.store.read(authorize.thread_grant, who, "read", feed.thread)
    if grant.is_another_users:
        entry = token_limits.of(socket.scope).entry(who, "follow_log", grant.id, time.time(), 101)
        await audit.record(plane.store, entry)
    return log_changes(plane, grant, feed.after, follow=True, until_done=False)


@root_router.websocket("/console/feeds")
async def feeds(socket: WebSocket, plane: ThePlane, who: Who) -> None:
    running: dict[int, asyncio.Task[None]] = {}

    async def send(text: str) -> None:
        try:
            await socket.send_text(text)
        except (WebSocketDisconnect, RuntimeError):  # Starlette raises the latter once it has seen the close.
            raise _Over from None

    async def relay(feed: FeedRequest) -> None:
        try:
            async for chunk in await _feed(socket, plane, who, feed):
                await send(f"{feed.id}\n{chunk}")
        except Problem as problem:
            if problem.status >= 500:
                raise
            facts = {"status": problem.status, "code": problem.code, "detail": problem.message}
            await send(f"{feed.id}\nerror: {json.dumps(facts)}\n\n")
        if plane.store.hub.draining:
            raise _Over

    async def recheck() -> None:
        """Check the session now and then, and end the feeds once it has expired.

        The page takes the empty message as a sign of life.
        """
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            await sessions.token_of(socket)
            await send("")

    await socket.accept(next(iter(socket.scope["subprotocols"]), None))
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(recheck())
            while True:
                feed = FeedRequest.model_validate_json((await socket.receive()).get("text") or "")
                if earlier := running.pop(feed.id, None):
                    earlier.cancel()
                if len(running) >= _MAX_FEEDS:
                    raise _Over
                if feed.feed:
                    running[feed.id] = tasks.create_task(relay(feed))
    except* (_Over, Problem, ValidationError):  # A close has no text, so it too ends here.
        with suppress(WebSocketDisconnect, RuntimeError):
            await socket.close()
