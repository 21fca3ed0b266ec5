"""Takes uploads of work, and reads a snapshot of a thread's work from a live sandbox or a removed one."""

import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import IO

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend import storage
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.work import restoring, saved_work
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, NotFound, Problem, TooLarge
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.accounts import users
from sandboxd.store.base import Store
from sandboxd.store.work import blobs, git_objects
from sandboxd.workspaces import saving
from sandboxd.workspaces.git import read_file
from sandboxd.workspaces.objects import Objects
from sandboxd.workspaces.suppliers import FromSandbox
from sandboxd.workspaces.work import Work, open_work


async def upload(space: StorageSpace, who: Principal, chunks: AsyncIterable[bytes]) -> str:
    access.require_person(who, "upload work")
    access.require_worker(who, "upload work")
    async with storage.new_upload(space, who.user) as blob:
        async for chunk in chunks:
            await blob.write(chunk)
        return await blob.finish()


async def sandbox_of(store: Store, grant: ThreadGrant) -> Sandbox:
    thread = grant.require("read")
    if thread.sandbox_id is None:
        raise Conflict("no_workspace", f"thread {thread.id} has no workspace; name one of its children")
    if thread.where == "local":
        raise Conflict("no_workspace", f"thread {thread.id} works in a folder of its user's machine; use git there")
    sandbox = await lifecycle.wait_for_removal(store, thread.sandbox_id)  # a removal under way ends with saved work
    if not sandbox.used or (sandbox.state == "removed" and not sandbox.saved):
        raise NotFound("no_work", f"thread {thread.id} has no work: its sandbox has not started, or was discarded")
    return sandbox


async def end_tokens_in_files(store: Store, grant: ThreadGrant) -> None:
    """Renew the user's thread tokens if the caller is an operator, who must not act with one from a file.

    Call it once the files are read, and before they are sent.
    """
    thread = grant.require("read")
    if grant.who.role == "operator":
        await store.write(users.renew_thread_tokens, [thread.user])


@asynccontextmanager
async def for_pull(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, *, whole: bool
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The snapshot that `thread pull` reads. If `whole`, it also holds the history that it builds on."""
    sandbox = await sandbox_of(lender.store, grant)
    async with AsyncExitStack() as stack:
        if whole:
            chunks = await stack.enter_async_context(whole_snapshot(saves, lender, sandbox))
        else:
            chunks = read_file(await stack.enter_async_context(snapshot(saves, lender, sandbox, everything=True)))
        await end_tokens_in_files(lender.store, grant)
        yield chunks


def _saved(sandbox: Sandbox, commit: str | None = None) -> str | None:
    """The blob of its work, unless that is to be read from its volume."""
    return sandbox.saved if sandbox.state == "removed" or (sandbox.released and not commit) else None


@asynccontextmanager
async def whole_snapshot(
    saves: WorkStorage, lender: LinkLender, sandbox: Sandbox
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The work with all that it builds on, for a checkout whose remote has lost that."""
    async with AsyncExitStack() as stack:
        if not (saved := _saved(sandbox)):
            link = await stack.enter_async_context(lender.use(sandbox))
            saved = await stack.enter_async_context(saved_work.durable_copy(saves, link, sandbox))
        bases = await lender.store.read(git_objects.bases_of, saved)
        yield await stack.enter_async_context(aclosing(restoring.with_bases(saves, sandbox, saved, bases.parts)))


@asynccontextmanager
async def snapshot(
    saves: WorkStorage, lender: LinkLender, sandbox: Sandbox, *, everything: bool = False, commit: str | None = None
) -> AsyncIterator[IO[bytes]]:
    """Write a snapshot of the work to a temporary file, so that a failure shows before any of it is sent.

    `commit` is a message for what is uncommitted.
    """
    limit = saves.limits.upload
    saves.workspaces.git.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with saves.room.named(), tempfile.TemporaryFile(dir=saves.workspaces.git.home) as file:

        async def write(data: bytes) -> None:
            if file.tell() + len(data) > limit:
                raise TooLarge("too_large", f"the work is larger than {limit} bytes (limits.upload)")
            saves.room.require(len(data))
            file.write(data)

        if saved := _saved(sandbox, commit):
            async for chunk in blobs.read(lender.store, saved):
                await write(chunk)
        else:
            async with lender.use(sandbox) as link:
                if commit:
                    await saving.ask(link, "commit", message=commit)
                await saving.pack(link, sandbox.source, write, everything=everything)
        file.seek(0)
        yield file


@asynccontextmanager
async def opened(
    saves: WorkStorage, lender: LinkLender, sandbox: Sandbox, commit: str | None = None
) -> AsyncIterator[Work]:
    source = sandbox.source
    mirror = saves.workspaces.mirror(source.repo) if source else None

    async def find(objects: Objects, commits: list[str]) -> None:
        if sandbox.saved:
            await saved_work.store_of(saves.objects, sandbox).lend(objects)
        if mirror and not _saved(sandbox, commit) and await objects.absent(commits):
            with suppress(Problem):
                await mirror.refresh()
            if missing := await objects.absent(commits):
                async with lender.use(sandbox) as link:
                    inside = FromSandbox(link, saves.limits.upload, saves.room.require)
                    await inside.commits("", missing, (), objects)

    async with snapshot(saves, lender, sandbox, commit=commit) as file:
        saves.room.require(2 * os.fstat(file.fileno()).st_size)  # It is unpacked, and then git takes it in.
        async with open_work(saves.workspaces.git, mirror, source, file, find) as work:
            yield work
