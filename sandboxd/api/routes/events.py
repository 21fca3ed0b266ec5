"""A thread's log and a tree's changes, as streams and as pages."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response

from sandboxd.api.deps import Limit, ReadThread, SeenThread, Seq, ThePlane, Who
from sandboxd.api.sse import HEARTBEAT, HEARTBEAT_SECONDS, RECONNECT, EventStream
from sandboxd.api.views import ThreadView, View, thread_views
from sandboxd.control.plane import Plane
from sandboxd.errors import Invalid
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, hub, threads
from sandboxd.store.base import Tx

router = APIRouter()

_TREE_PAUSE_SECONDS = 0.1
_EVENT = {"type": "object", "$ref": "#/components/schemas/Event"}
_STREAM = {"description": "Each `data` line is one event.", "content": {EventStream.media_type: {"schema": _EVENT}}}
_PAGE = {"type": "object", "properties": {"items": {"type": "array", "items": _EVENT}}, "required": ["items"]}


@router.get("/threads/{id}/events", response_class=EventStream, responses={200: _STREAM})
async def stream_events(
    plane: ThePlane,
    thread: ReadThread,
    after: Seq = 0,
    follow: Annotated[bool, Query(description="False ends the stream at the present.")] = True,
    until: Annotated[Literal["done"] | None, Query(description="End once the thread is done.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**62)] = None,
) -> EventStream:
    """Each event's SSE `id` is its `seq`. The stream ends when the thread is archived."""
    after = after if last_event_id is None else last_event_id
    if after > thread.last_seq:
        raise Invalid("unknown_event", f"thread {thread.id} has no event {after}; its last is {thread.last_seq}")
    return EventStream(log_changes(plane, thread, after, follow, until == "done"))


async def log_changes(plane: Plane, thread: Thread, after: int, follow: bool, until_done: bool) -> AsyncIterator[str]:
    end = events.END if follow else thread.last_seq + 1

    def look(tx: Tx) -> tuple[list[events.Line], bool, bool]:
        lines = events.lines(tx, thread.id, after, end)
        last_seq, status, done = threads.progress(tx, thread.id)
        caught_up = not lines or lines[-1].seq >= min(last_seq, end - 1)
        return lines, caught_up, not follow or status == "archived" or (until_done and done)

    topics = [hub.log_of(thread.id), *([hub.tree_of(thread.root_id)] if until_done else [])]
    with plane.store.hub.watch(*topics) as watch:
        while not (plane.store.hub.draining and follow):
            lines, caught_up, over = await plane.store.read(look)
            if lines:
                after = lines[-1].seq
                yield "".join(f"id: {line.seq}\ndata: {line.json}\n\n" for line in lines)
            if caught_up and over:
                return
            while caught_up and not await watch.wait(HEARTBEAT_SECONDS):
                yield HEARTBEAT
    yield RECONNECT


@router.get("/threads/{id}/log", responses={200: {"content": {"application/json": {"schema": _PAGE}}}})
async def page_of_events(
    plane: ThePlane, thread: ReadThread, after: Seq = 0, before: Seq | None = None, limit: Limit = 200
) -> Response:
    """Events in order: those next after `after`, or those just before `before`. A page of large events is shorter."""
    if before is None:
        lines = await plane.store.read(events.lines, thread.id, after, limit=limit)
    else:
        lines = await plane.store.read(events.lines_before, thread.id, before, limit)
    return Response(f'{{"items":[{",".join(line.json for line in lines)}]}}', media_type="application/json")


class TreeChange(View):
    threads: list[ThreadView]


@router.get("/threads/{id}/tree/events", response_class=EventStream)
async def stream_tree(plane: ThePlane, who: Who, thread: SeenThread) -> EventStream:
    """`{"threads": [...]}`: the thread and all its descendants, and from then on those that have changed."""
    return EventStream(tree_changes(plane, who, thread))


async def tree_changes(plane: Plane, who: Principal, top: Thread) -> AsyncIterator[str]:
    known: dict[str, Thread] = {}

    def look(tx: Tx) -> list[ThreadView]:
        members = threads.subtree(tx, top, archived=not known)
        listed = {member.id for member in members}
        left = [threads.get(tx, id) for id, was in known.items() if id not in listed and was.status != "archived"]
        changed = [member for member in members + left if known.get(member.id) != member]
        views = thread_views(tx, who, changed)
        known.update({member.id: member for member in changed})
        return views

    with plane.store.hub.watch(hub.tree_of(top.root_id)) as watch:
        while not plane.store.hub.draining:
            if changed := await plane.store.read(look):
                yield f"data: {TreeChange(threads=changed).model_dump_json(ensure_ascii=True)}\n\n"
            await asyncio.sleep(_TREE_PAUSE_SECONDS)
            while not await watch.wait(HEARTBEAT_SECONDS):
                yield HEARTBEAT
    yield RECONNECT
