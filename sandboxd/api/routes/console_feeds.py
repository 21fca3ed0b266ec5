"""Every live view of a console page on one WebSocket, since a browser opens only six HTTP/1.1 connections to a host.

The page sends a `FeedRequest`. Each message back is the feed's id, a newline, and lines as in server-sent events.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, ValidationError

from sandboxd.api import sessions
from sandboxd.api.deps import ThePlane, Who
from sandboxd.api.middleware import token_limits
from sandboxd.api.routes.events import log_changes, tree_changes
from sandboxd.api.views import thread_views
from sandboxd.control.auth import authorize
from sandboxd.control.plane import Plane
from sandboxd.control.requests import Line, Request
from sandboxd.control.threads import listing
from sandboxd.errors import Problem
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import hub, threads
from sandboxd.store.accounts import audit
from sandboxd.store.base import Tx

root_router = APIRouter()

_MAX_FEEDS = 200
_RECHECK_SECONDS = 5
_ROOTS_PAUSE_SECONDS = 0.25


class FeedRequest(Request):
    id: int
    feed: Literal["roots", "tree", "log"] | None = None
    """None ends the feed with this id."""
    thread: Line = "-"
    after: Annotated[int, Field(ge=0, lt=2**62)] = 0
    roots: listing.Filter = listing.Filter(roots=True)


class _Over(Exception):
    """Ends the socket; the page comes back, perhaps to another replica."""


async def _roots(plane: Plane, who: Principal, wanted: listing.Filter) -> AsyncIterator[str]:
    """The ids of the newest roots; and of those that have changed, their views and which have children."""
    known: dict[str, Thread] | None = None

    def look(tx: Tx) -> tuple[dict[str, Thread], str | None]:
        page = listing.find(tx, who, wanted)
        found = {thread.id: thread for thread in page.items}
        if found == known:
            return found, None
        changed = [thread for thread in page.items if (known or {}).get(thread.id) != thread]
        views = [view.model_dump() for view in thread_views(tx, who, changed)]
        leads = threads.with_children(tx, [thread.id for thread in changed])
        return found, json.dumps({"ids": list(found), "threads": views, "leads": leads, "more": bool(page.next_cursor)})

    while not plane.store.hub.draining:
        watched = set(known or ())
        with plane.store.hub.watch(hub.ROOTS, *map(hub.tree_of, watched)) as watch:
            known, change = await plane.store.read(look)
            if change:
                yield f"data: {change}\n\n"
            if known.keys() <= watched:  # Otherwise look again, this time watching the newcomers.
                await asyncio.sleep(_ROOTS_PAUSE_SECONDS)
                await watch.wait()


async def _feed(socket: WebSocket, plane: Plane, who: Principal, feed: FeedRequest) -> AsyncIterator[str]:
    if feed.feed == "roots":
        return _roots(plane, who, feed.roots)
    if feed.feed == "tree":
        return tree_changes(plane, who, await plane.store.read(authorize.thread, who, "see", feed.thread))
    thread = await plane.store.read(authorize.thread, who, "read", feed.thread)
    if thread.user != who.user:
        entry = token_limits.of(socket.scope).entry(who, "follow_log", thread.id, time.time(), 101)
        await plane.store.write(audit.record, entry)
    return log_changes(plane, thread, feed.after, follow=True, until_done=False)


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
        """The feeds end when the session expires. The page takes the empty message as a sign of life."""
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
