"""A thread's log and a tree's changes, as streams and as pages."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response

from sandboxd.api.deps import Limit, ReadThread, SeenThread, Seq, ThePlane
from sandboxd.api.sse import HEARTBEAT, HEARTBEAT_SECONDS, RECONNECT, EventStream
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.plane import Plane
from sandboxd.control.threads import following, reading
from sandboxd.control.views import ThreadView, View

router = APIRouter()

_SIGNALS: dict[following.Signal, str] = {"quiet": HEARTBEAT, "draining": RECONNECT}
_EVENT = {"type": "object", "$ref": "#/components/schemas/Event"}
_STREAM = {"description": "Each `data` line is one event.", "content": {EventStream.media_type: {"schema": _EVENT}}}
_PAGE = {"type": "object", "properties": {"items": {"type": "array", "items": _EVENT}}, "required": ["items"]}


@router.get("/threads/{id}/events", response_class=EventStream, responses={200: _STREAM})
async def stream_events(
    plane: ThePlane,
    grant: ReadThread,
    after: Seq = 0,
    follow: Annotated[bool, Query(description="False ends the stream at the present.")] = True,
    until: Annotated[Literal["done"] | None, Query(description="End once the thread is done.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**62)] = None,
) -> EventStream:
    """Each event's SSE `id` is its `seq`. The stream ends when the thread is archived."""
    after = after if last_event_id is None else last_event_id
    following.require_event(grant, after)
    return EventStream(log_changes(plane, grant, after, follow, until == "done"))


async def log_changes(
    plane: Plane, grant: ThreadGrant, after: int, follow: bool, until_done: bool
) -> AsyncIterator[str]:
    log = following.log(
        plane.store, grant, after, follow=follow, until_done=until_done, quiet_seconds=HEARTBEAT_SECONDS
    )
    async with aclosing(log):
        async for lines in log:
            if isinstance(lines, str):
                yield _SIGNALS[lines]
            else:
                yield "".join(f"id: {line.seq}\ndata: {line.json}\n\n" for line in lines)


@router.get("/threads/{id}/log", responses={200: {"content": {"application/json": {"schema": _PAGE}}}})
async def page_of_events(
    plane: ThePlane, grant: ReadThread, after: Seq = 0, before: Seq | None = None, limit: Limit = 200
) -> Response:
    """Events in order: those next after `after`, or those just before `before`. A page of large events is shorter."""
    lines = await plane.store.read(reading.log_page, grant, after, before, limit)
    return Response(f'{{"items":[{",".join(line.json for line in lines)}]}}', media_type="application/json")


class TreeChange(View):
    threads: list[ThreadView]


@router.get("/threads/{id}/tree/events", response_class=EventStream)
async def stream_tree(plane: ThePlane, grant: SeenThread) -> EventStream:
    """`{"threads": [...]}`: the thread and all its descendants, and from then on those that have changed."""
    return EventStream(tree_changes(plane, grant))


async def tree_changes(plane: Plane, grant: ThreadGrant) -> AsyncIterator[str]:
    async with aclosing(following.tree(plane.store, grant, HEARTBEAT_SECONDS)) as changes:
        async for changed in changes:
            if isinstance(changed, str):
                yield _SIGNALS[changed]
            else:
                yield f"data: {TreeChange(threads=changed).model_dump_json(ensure_ascii=True)}\n\n"
