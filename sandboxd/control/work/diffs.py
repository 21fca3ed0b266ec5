"""What a thread changed, and whatever else a pull request of it would publish."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import BaseModel

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import finding
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.work.push_policy import holds_of
from sandboxd.control.work.snapshots import end_tokens_in_files, opened, sandbox_of
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.work import git_objects
from sandboxd.workspaces.publish.carried import Holds
from sandboxd.workspaces.publish.outgoing import Commit
from sandboxd.workspaces.publish.review import ChangedFile, Part, Review, version

LONGEST_DIFF = 4 * 2**20
MOST_COMMITS = 1000


class CarriedWork(BaseModel):
    """What the workspace held when the thread began, and the remote lacks."""

    commits: list[Commit]
    files: list[ChangedFile]
    uncommitted: list[str]
    """The files that were carried uncommitted. They are published only after a yes."""


class Diff(BaseModel):
    base: str
    version: str
    """For the `expect` of a pull request."""
    files: list[ChangedFile]
    submodules: list[str]
    carried: CarriedWork | None
    commits: list[Commit]
    """The thread's own, newest first."""
    superseded: list[str]
    """Files of which a commit holds a version that was since changed or removed. A push publishes that one too."""
    text: str
    truncated: bool
    beside: list[str] = []
    """For one turn: the threads that worked in the folder meanwhile, whose edits may be among these."""


@asynccontextmanager
async def reviewed(saves: WorkStorage, lender: LinkLender, sandbox: Sandbox) -> AsyncIterator[Review]:
    source = sandbox.source
    mirror = saves.workspaces.mirror(source.repo) if source else None
    bases = await lender.store.read(git_objects.bases_of, sandbox.saved or "")
    async with opened(saves, lender, sandbox) as work:
        yield await Review.of(work, mirror, source, sandbox.branch, bases.published)


async def read_text(review: Review, part: Part) -> tuple[str, bool]:
    """The start of a part's text, and whether there is more."""
    text = bytearray()
    async with review.text(part) as chunks:
        async for chunk in chunks:
            text += chunk
            if len(text) > LONGEST_DIFF:
                break
    return text[:LONGEST_DIFF].decode(errors="replace"), len(text) > LONGEST_DIFF


async def _state_of(saves: WorkStorage, lender: LinkLender, sandbox: Sandbox) -> str | None:
    """A name for the work and all that its diff depends on, which changes whenever they do. None if there is none."""
    state = sandbox.saved
    if not (sandbox.state == "removed" or sandbox.released):
        async with lender.use(sandbox) as link:
            try:
                state = await finding.present(saves, sandbox, link)
            except Problem:  # A damaged or very large workspace has no checkpoint, and still has a diff.
                return None
    held = saves.workspaces.mirror(sandbox.source.repo).held if sandbox.source else None
    return f"{sandbox.id} {sandbox.spool} {state} {held and held.state}"


async def diff(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, *, stat: bool, part: Part = "changes"
) -> Diff:
    sandbox = await sandbox_of(lender.store, grant)
    holds, state = await holds_of(saves, lender, sandbox), await _state_of(saves, lender, sandbox)
    key = state and f"{state} {stat} {part} {holds}"
    if known := saves.diffs.get(key):
        found = Diff.model_validate_json(known)
    else:
        found = await _compare(saves, lender, sandbox, holds, part, stat=stat)
        saves.diffs.put(key, found.model_dump_json().encode())
    await end_tokens_in_files(lender.store, grant)
    return found


async def _compare(
    saves: WorkStorage, lender: LinkLender, sandbox: Sandbox, holds: Holds, part: Part, *, stat: bool
) -> Diff:
    async with reviewed(saves, lender, sandbox) as review:
        text, truncated = ("", False) if stat else await read_text(review, part)
        work = review.work
        commits = await review.outgoing.commits(f"--max-count={MOST_COMMITS}") if sandbox.source else []
        commits = [each for each in commits if each.id != review.uncommitted]
        own = set(await review.outgoing.beyond(work.start).walk()) if review.has_carried else None
        carried = CarriedWork(
            commits=[each for each in commits if own is not None and each.id not in own],
            files=await review.files("carried"),
            uncommitted=await holds.paths(review.outgoing),
        )
        return Diff(
            base=work.start,
            version=await version(work),
            files=await review.files("changes"),
            submodules=work.changed_submodules,
            carried=carried if carried.commits or carried.files or carried.uncommitted else None,
            commits=[each for each in commits if own is None or each.id in own],
            superseded=await review.superseded() if commits else [],
            text=text,
            truncated=truncated,
        )


@asynccontextmanager
async def patch(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, part: Part
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The whole text of one part of the diff, binary files included."""
    sandbox = await sandbox_of(lender.store, grant)
    key = (state := await _state_of(saves, lender, sandbox)) and f"{state} patch {part}"
    if known := saves.diffs.read(key):
        await end_tokens_in_files(lender.store, grant)
        yield known
        return
    async with reviewed(saves, lender, sandbox) as review:
        await end_tokens_in_files(lender.store, grant)
        async with review.text(part, "--binary") as chunks:
            yield saves.diffs.keeping(key, chunks)
