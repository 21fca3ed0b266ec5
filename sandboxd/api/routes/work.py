"""Work on its way into a sandbox and back out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from sandboxd.api.deps import IN_TURN, ReadThread, ThePlane, TheProject, UntilSent, Who
from sandboxd.control.checkpoints import turn_diffs
from sandboxd.control.projects import project_actions
from sandboxd.control.work import diffs, pull_requests, snapshots
from sandboxd.workspaces.publish.pull_request import PullRequest
from sandboxd.workspaces.publish.review import Part

router = APIRouter()

Turn = Annotated[int | None, Query(ge=1, lt=2**31, description="Only what this turn changed.")]


class Refs(BaseModel):
    default: str | None
    branches: dict[str, str]
    tags: dict[str, str]


class Upload(BaseModel):
    id: str


@router.get("/projects/{id}/refs")
async def list_refs(plane: ThePlane, who: Who, project: TheProject) -> Refs:
    """The commits of the remote's branches and tags, as they are now."""
    listing = await project_actions.refs(plane.workspaces, who, project)
    return Refs(default=listing.default, branches=listing.branches, tags=listing.tags)


@router.post("/uploads", status_code=201, dependencies=IN_TURN)
async def upload_work(plane: ThePlane, who: Who, request: Request) -> Upload:
    """A snapshot of unpushed work, for the `carry` of one spawn within a day. A refused spawn uses it up too."""
    return Upload(id=await snapshots.upload(plane.space, who, request.stream()))


@router.get("/threads/{id}/diff", dependencies=IN_TURN)
async def get_diff(
    plane: ThePlane, grant: ReadThread, stat: bool = False, part: Part = "changes", turn: Turn = None
) -> diffs.Diff:
    """What changed in the thread's workspace, and all else that a pull request of it would publish.

    The text is of one `part`: the thread's changes, the work that it was carried, or each commit. `stat` omits it.
    """
    if turn:
        return await turn_diffs.diff(plane.saves, plane.lender, grant, turn, stat=stat, part=part)
    return await diffs.diff(plane.saves, plane.lender, grant, stat=stat, part=part)


@router.get("/threads/{id}/patch", response_class=StreamingResponse, dependencies=IN_TURN)
async def get_patch(
    plane: ThePlane, grant: ReadThread, stack: UntilSent, part: Part = "changes", turn: Turn = None
) -> StreamingResponse:
    """The whole text of one `part` of the diff, binary files included, for `git apply`."""
    if turn:
        chunks = await stack.enter_async_context(turn_diffs.patch(plane.saves, plane.lender, grant, turn, part))
    else:
        chunks = await stack.enter_async_context(diffs.patch(plane.saves, plane.lender, grant, part))
    return StreamingResponse(chunks, media_type="text/x-diff")


@router.get("/threads/{id}/work", response_class=StreamingResponse, dependencies=IN_TURN)
async def get_work(plane: ThePlane, grant: ReadThread, stack: UntilSent, whole: bool = False) -> StreamingResponse:
    """The snapshot that `thread pull` reads. If `whole`, it also holds the history that it builds on."""
    chunks = await stack.enter_async_context(snapshots.for_pull(plane.saves, plane.lender, grant, whole=whole))
    return StreamingResponse(chunks, media_type="application/x-tar")


@router.post("/threads/{id}/pr", dependencies=IN_TURN)
async def open_pull_request(plane: ThePlane, grant: ReadThread, body: pull_requests.Proposal) -> PullRequest:
    """Commits what is left, pushes, and opens the sandbox's pull request or updates it."""
    return await pull_requests.pull_request(plane.saves, plane.lender, grant, body)
