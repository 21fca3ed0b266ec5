"""The way back for a thread's work: a snapshot, a diff or a pull request, from a live sandbox or a removed one."""

import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any

from sandboxd.control import lifecycle, sandboxes, threads
from sandboxd.control.plane import Plane
from sandboxd.control.preparing import source_of
from sandboxd.control.requests import Argument, Line, Request
from sandboxd.errors import Conflict, Forbidden, NotFound, TooLarge
from sandboxd.model import access
from sandboxd.model.access import Principal
from sandboxd.model.sandbox import Sandbox
from sandboxd.model.thread import Thread
from sandboxd.store import blobs, projects
from sandboxd.workspaces import saving
from sandboxd.workspaces.work import Work, open_work, propose

LONGEST_DIFF = 4 * 2**20
_LONGEST_BODY = 60_000  # GitHub takes 65,536 characters


class Proposal(Request):
    title: Line | None = None
    body: Argument | None = None
    force: bool = False
    """Replace commits on the pushed branch that the thread lacks."""


async def upload(plane: Plane, who: Principal, chunks: AsyncIterable[bytes]) -> str:
    access.require_person(who, "upload work")
    access.require_worker(who, "upload work")
    blob = blobs.Writer(plane.store, who.user, plane.config.limits.upload)
    async for chunk in chunks:
        await blob.write(chunk)
    return await blob.finish()


async def _sandbox_of(plane: Plane, thread: Thread) -> Sandbox:
    if thread.sandbox_id is None:
        raise Conflict("no_workspace", f"thread {thread.id} has no workspace; name one of its children")
    if thread.where == "local":
        raise Conflict("no_workspace", f"thread {thread.id} works in a folder of its user's machine; use git there")
    sandbox = await lifecycle.removed(plane, thread.sandbox_id)  # a removal under way ends with saved work
    if not sandbox.used or (sandbox.state == "removed" and not sandbox.saved):
        raise NotFound("no_work", f"thread {thread.id} has no work: its sandbox has not started, or was discarded")
    return sandbox


@asynccontextmanager
async def snapshot(
    plane: Plane, thread: Thread, *, everything: bool = False, commit: str | None = None
) -> AsyncIterator[IO[bytes]]:
    """In a file, so that a failure shows before any of it is sent. `commit` is a message for what is uncommitted."""
    sandbox, limit = await _sandbox_of(plane, thread), plane.config.limits.upload
    plane.workspaces.git.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryFile(dir=plane.workspaces.git.home) as file:

        async def write(data: bytes) -> None:
            if file.tell() + len(data) > limit:
                raise TooLarge("too_large", f"the work is larger than {limit} bytes (limits.upload)")
            file.write(data)

        if sandbox.saved and (sandbox.state == "removed" or (sandbox.released and not commit)):
            async for chunk in blobs.read(plane.store, sandbox.saved):
                await write(chunk)
        else:
            async with sandboxes.use(plane, sandbox) as link:
                if commit:
                    await saving.ask(link, "commit", message=commit)
                await saving.pack(link, source_of(sandbox), write, everything=everything)
        file.seek(0)
        yield file


@asynccontextmanager
async def opened(plane: Plane, thread: Thread, commit: str | None = None) -> AsyncIterator[Work]:
    source = source_of(await _sandbox_of(plane, thread))
    mirror = plane.workspaces.mirror(source.repo) if source else None
    async with (
        snapshot(plane, thread, commit=commit) as file,
        open_work(plane.workspaces.git, mirror, source, file) as work,
    ):
        yield work


async def diff(plane: Plane, thread: Thread, *, stat: bool) -> dict[str, Any]:
    text = bytearray()
    async with opened(plane, thread) as work:
        if not stat:
            async with work.diff() as chunks:
                async for chunk in chunks:
                    text += chunk
                    if len(text) > LONGEST_DIFF:
                        break
        return {
            "base": work.start,
            "files": await work.files(),
            "submodules": work.changed_submodules,
            "text": text[:LONGEST_DIFF].decode(errors="replace"),
            "truncated": len(text) > LONGEST_DIFF,
        }


async def pull_request(plane: Plane, who: Principal, thread: Thread, proposal: Proposal) -> dict[str, Any]:
    """A push runs the repository's CI, so an agent needs the project's leave. A person does not."""
    access.require_worker(who, "open pull requests")
    sandbox = await _sandbox_of(plane, thread)
    source, project = source_of(sandbox), await plane.store.read(projects.find, sandbox.project_id)
    if not (source and project and sandbox.branch):
        raise Conflict("no_project", f"thread {thread.id} has no project; get its work with `sandboxd thread pull`")
    if not access.may_use_project(who, project.id):
        raise Forbidden("forbidden", f"{who.name} is no member of project {project.name}")
    if who.thread and (not project.push or who.thread.read_only or who.thread.side):
        raise Forbidden("push", f"this thread may not push; a person can run `sandboxd thread pr {thread.id}`")
    if source.repo.startswith("file:"):
        raise Conflict("no_api", f"{source.repo} has no pull requests; get the work with `sandboxd thread pull`")
    if thread.active and not (who.thread and who.thread.id == thread.id):
        raise Conflict("busy", f"thread {thread.id} is still at work; wait for it, or stop it")

    output = await plane.store.read(threads.output, thread)
    fallback = {
        "title": thread.title[:250],
        "body": output.text[:_LONGEST_BODY] if thread.is_agent and output.complete else "",
    }
    text = proposal.model_dump(include={"title", "body"}, exclude_none=True)
    async with opened(plane, thread, commit=proposal.title or thread.title) as work:
        mirror = plane.workspaces.mirror(source.repo)
        return await propose(work, mirror, source, sandbox.branch, text, fallback, proposal.force)
