"""Work on its way into a sandbox and back out."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from sandboxd.api.deps import ReadThread, ThePlane, TheProject, Who
from sandboxd.control import diffs, pull_requests, work
from sandboxd.workspaces.git import read_file

router = APIRouter()


async def _until_sent() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


UntilSent = Annotated[AsyncExitStack, Depends(_until_sent, scope="request")]


class Refs(BaseModel):
    default: str | None
    branches: dict[str, str]
    tags: dict[str, str]


class Upload(BaseModel):
    id: str


class ChangedFile(BaseModel):
    path: str
    old_path: str | None
    added: int | None
    deleted: int | None


class Diff(BaseModel):
    base: str
    files: list[ChangedFile]
    submodules: list[str]
    text: str
    truncated: bool


class PullRequest(BaseModel):
    url: str
    number: int
    base: str
    branch: str
    commit: str
    created: bool


@router.get("/projects/{id}/refs")
async def list_refs(plane: ThePlane, project: TheProject) -> Refs:
    """The commits of the remote's branches and tags, as they are now."""
    listing = await plane.workspaces.mirror(project.repo).remote.list()
    return Refs(default=listing.default, branches=listing.branches, tags=listing.tags)


@router.post("/uploads", status_code=201)
async def upload_work(plane: ThePlane, who: Who, request: Request) -> Upload:
    """A snapshot of unpushed work, for the `carry` of one spawn within a day."""
    return Upload(id=await work.upload(plane, who, request.stream()))


@router.get("/threads/{id}/diff")
async def get_diff(plane: ThePlane, thread: ReadThread, stat: bool = False) -> Diff:
    """What changed in the thread's workspace, for reading. `stat` leaves out the text."""
    return Diff(**await diffs.diff(plane, thread, stat=stat))


@router.get("/threads/{id}/patch", response_class=StreamingResponse)
async def get_patch(plane: ThePlane, thread: ReadThread, stack: UntilSent) -> StreamingResponse:
    """The whole diff, binary files included, for `git apply`."""
    opened = await stack.enter_async_context(work.opened(plane, thread))
    return StreamingResponse(await stack.enter_async_context(opened.diff("--binary")), media_type="text/x-diff")


@router.get("/threads/{id}/work", response_class=StreamingResponse)
async def get_work(plane: ThePlane, thread: ReadThread, stack: UntilSent) -> StreamingResponse:
    """The snapshot that `thread pull` reads."""
    file = await stack.enter_async_context(work.snapshot(plane, thread, everything=True))
    return StreamingResponse(read_file(file), media_type="application/x-tar")


@router.post("/threads/{id}/pr")
async def open_pull_request(plane: ThePlane, who: Who, thread: ReadThread, body: pull_requests.Proposal) -> PullRequest:
    """Commits what is left, pushes, and opens the sandbox's pull request or updates it."""
    return PullRequest(**await pull_requests.pull_request(plane, who, thread, body))
