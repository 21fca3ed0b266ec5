"""Starting threads, and reading their state."""

import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from sandboxd.api.deps import Cursor, IdempotencyKey, Limit, ReadThread, SeenThread, ThePlane, Who
from sandboxd.control.checks import candidates
from sandboxd.control.requests import Spawn, once
from sandboxd.control.threads import listing, reading
from sandboxd.control.threads import spawn as spawning
from sandboxd.control.threads import thread_actions as control
from sandboxd.control.threads.spawn_best_of import spawn_best_of
from sandboxd.control.views import Items, ThreadView, View, thread_view, thread_views
from sandboxd.rules.ids import timestamp
from sandboxd.store.base import Tx

router = APIRouter()

_NOT_SENT = (
    "A live child already has the slug {slug!r}. This is that child; it was not sent the prompt. "
    "Use another slug, or `tell` {id} the prompt."
)


class Spawned(ThreadView):
    reused: bool
    """It is an earlier thread with this slug or key, and nothing was started."""
    note: str | None
    """For a reused slug: that the prompt was not sent, and how to send it."""


class TreeView(ThreadView):
    children: list["TreeView"] = Field(default_factory=list)


class TurnView(View):
    number: int
    status: str
    reason: str | None
    detail: str | None
    provider: str
    model: str | None
    first_seq: int
    last_seq: int
    queued_at: str
    settled_at: str


@router.post("/threads", status_code=201, responses={200: {"model": Spawned, "description": "An earlier thread."}})
async def spawn(
    plane: ThePlane,
    who: Who,
    response: Response,
    body: Spawn | None = None,
    idempotency_key: IdempotencyKey = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Spawned:
    """Answers without waiting for the thread's sandbox. With a thread's token, the new thread is its child.

    With `best_of` the answer is the first candidate, whose `/comparison` lists them all.
    """
    body = body or Spawn()
    thread, reused = await (spawn_best_of if body.best_of else spawning.spawn)(
        plane.spawn_parts, who, body, once(who, "spawn", idempotency_key, body), traceparent
    )
    response.status_code = 200 if reused else 201
    note = _NOT_SENT.format(slug=body.slug, id=thread.id) if reused and body.slug and not body.key else None
    return Spawned(**vars(await plane.store.read(thread_view, who, thread)), reused=reused, note=note)


@router.get("/threads")
async def list_threads(plane: ThePlane, who: Who, query: Annotated[listing.Filter, Query()]) -> Items[ThreadView]:
    """Newest first. A thread's token sees its descendants."""

    def look(tx: Tx) -> Items[ThreadView]:
        found = listing.find(tx, who, query)
        views = thread_views(tx, who, found.items)
        return Items(items=views, next_cursor=found.next_cursor)

    await listing.prepare(plane.store, who, query)
    return await plane.store.read(look)


@router.get("/threads/{id}")
async def get_thread(plane: ThePlane, grant: SeenThread) -> ThreadView:
    return await plane.store.read(reading.view, grant)


@router.get("/threads/{id}/tree")
async def get_tree(plane: ThePlane, grant: SeenThread, archived: bool = True) -> TreeView:
    def look(tx: Tx) -> TreeView:
        nodes: dict[str | None, TreeView] = {}
        for view in reading.subtree(tx, grant, archived=archived):
            node = nodes[view.id] = TreeView(**vars(view))
            if parent := nodes.get(node.parent_id):
                parent.children.append(node)
        return nodes[grant.id]

    return await plane.store.read(look)


@router.get("/threads/{id}/output", response_model=control.Output)
async def get_output(
    plane: ThePlane,
    grant: ReadThread,
    offset: Annotated[int, Query(ge=0, description="The first character of a part of the text.")] = 0,
    limit: Annotated[int | None, Query(ge=1, le=control.LONG, description="The most characters of that part.")] = None,
) -> control.Output | Response:
    """The latest turn's text. It is a finished report only if `complete`."""
    if offset or limit:
        return await control.output_part(plane.store, grant, offset, limit or control.LONG)
    output = await plane.store.read(control.output, grant)
    if len(output.text) < control.LONG:
        return output

    async def body() -> AsyncIterator[str]:
        facts = {name: value for name, value in vars(output).items() if name != "text"}
        yield json.dumps(facts | {"text": ""}).removesuffix('"}')
        async for text in control.long_output(plane.store, grant):
            yield json.dumps(text)[1:-1]
        yield '"}'

    return StreamingResponse(body(), media_type="application/json")


@router.get("/threads/{id}/comparison")
async def get_comparison(plane: ThePlane, grant: ReadThread) -> candidates.Comparison:
    """The candidates of the best-of that this thread is one of, side by side, as they now stand."""
    return await plane.store.read(candidates.comparison, grant)


@router.post("/threads/{id}/comparison/ack", status_code=204)
async def acknowledge_comparison(plane: ThePlane, grant: ReadThread) -> None:
    """The parent has read the comparison, so its notice wakes nobody. From anyone else it changes nothing."""
    await control.acknowledge_comparison(plane.trees, grant)


@router.get("/threads/{id}/turns")
async def list_turns(plane: ThePlane, grant: ReadThread, limit: Limit = 100, cursor: Cursor = None) -> Items[TurnView]:
    """Settled turns, newest first."""
    before = int(cursor) if cursor and cursor.isdecimal() and len(cursor) < 10 else None
    turns = await plane.store.read(reading.turns, grant, before, limit)
    times = ("queued_at", "settled_at")
    views = [
        TurnView.model_validate(asdict(turn) | {at: timestamp(getattr(turn, at)) for at in times}) for turn in turns
    ]
    return Items(items=views, next_cursor=str(turns[-1].number) if turns and turns[-1].number > 1 else None)
