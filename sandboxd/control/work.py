"""The way back for a thread's work: a snapshot from a live sandbox or a removed one."""

import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from sandboxd.control import lifecycle, sandboxes
from sandboxd.control.plane import Plane
from sandboxd.control.preparing import source_of
from sandboxd.errors import Conflict, NotFound, TooLarge
from sandboxd.model import access
from sandboxd.model.access import Principal
from sandboxd.model.sandbox import Sandbox
from sandboxd.model.thread import Thread
from sandboxd.store import blobs
from sandboxd.workspaces import saving
from sandboxd.workspaces.work import Work, open_work


async def upload(plane: Plane, who: Principal, chunks: AsyncIterable[bytes]) -> str:
    access.require_person(who, "upload work")
    access.require_worker(who, "upload work")
    blob = blobs.Writer(plane.store, who.user, plane.config.limits.upload)
    async for chunk in chunks:
        await blob.write(chunk)
    return await blob.finish()


async def sandbox_of(plane: Plane, thread: Thread) -> Sandbox:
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
    plane: Plane, sandbox: Sandbox, *, everything: bool = False, commit: str | None = None
) -> AsyncIterator[IO[bytes]]:
    """In a file, so that a failure shows before any of it is sent. `commit` is a message for what is uncommitted."""
    limit = plane.config.limits.upload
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
async def opened(plane: Plane, sandbox: Sandbox, commit: str | None = None) -> AsyncIterator[Work]:
    source = source_of(sandbox)
    mirror = plane.workspaces.mirror(source.repo) if source else None
    async with (
        snapshot(plane, sandbox, commit=commit) as file,
        open_work(plane.workspaces.git, mirror, source, file) as work,
    ):
        yield work
