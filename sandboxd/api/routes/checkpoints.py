"""Going back to an earlier turn, forking, and merging children's work."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from sandboxd.api.deps import IN_TURN, IdempotencyKey, ReadThread, ThePlane, UntilSent, thread_to
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import forks, merges, rewinds
from sandboxd.control.requests import once
from sandboxd.control.views import ThreadView, thread_view

router = APIRouter()


@router.post("/threads/{id}/rewind", dependencies=IN_TURN)
async def rewind(
    plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("message")], body: rewinds.Rewind
) -> rewinds.Rewound:
    """Takes the thread's files and conversation back together. Ignored files stay as they are."""
    return await rewinds.rewind(plane.saves, plane.lender, grant, body)


@router.post("/threads/{id}/fork", status_code=201, dependencies=IN_TURN)
async def fork(
    plane: ThePlane, grant: ReadThread, body: forks.Fork | None = None, idempotency_key: IdempotencyKey = None
) -> ThreadView:
    """Starts a thread in a new sandbox with this one's files and conversation, also if this one is archived.

    With a thread's token, the fork is that thread's child.
    """
    body = body or forks.Fork()
    key = once(grant.who, f"fork {grant.id}", idempotency_key, body)
    thread = await forks.fork(plane.spawn_parts, plane.saves, grant, body, key)
    return await plane.store.read(thread_view, grant.who, thread)


@router.post("/threads/{id}/merge")
async def merge(
    plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("act")], body: merges.Merge
) -> merges.MergeResults:
    """Merges children's work into the thread's files, one by one. A conflict or a failed check leaves a child's out."""
    return await merges.merge(plane.signer, plane.lender, grant, body)


@router.get("/threads/{id}/start", response_class=StreamingResponse, dependencies=IN_TURN)
async def get_start(plane: ThePlane, grant: ReadThread, stack: UntilSent) -> StreamingResponse:
    """The snapshot from which `thread merge` counts the changes of a thread that began from no commit."""
    chunks = await stack.enter_async_context(merges.starting_files(plane.saves, plane.lender, grant))
    return StreamingResponse(chunks, media_type="application/x-tar")
