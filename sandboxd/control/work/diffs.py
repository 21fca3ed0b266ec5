"""What a thread changed, and whatever else a pull request of it would publish."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import BaseModel

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.work.push_policy import holds_of
from sandboxd.control.work.snapshots import end_tokens_in_files, opened, sandbox_of
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.work import git_objects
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


@asynccontextmanager
async def reviewed(saves: WorkStorage, lender: LinkLender, sandbox: Sandbox) -> AsyncIterator[Review]:
    source = sandbox.source
    mirror = saves.workspaces.mirror(source.repo) if source else None
    bases = await lender.store.read(git_objects.bases_of, sandbox.saved or "")
    async with opened(saves, lender, sandbox) as work:
        yield await Review.of(work, mirror, source, sandbox.branch, bases.published)


async def diff(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, *, stat: bool, part: Part = "changes"
) -> Diff:
    sandbox = await sandbox_of(lender.store, grant)
    text, holds = bytearray(), await holds_of(saves, lender, sandbox)
    async with reviewed(saves, lender, sandbox) as review:
        if not stat:
            async with review.text(part) as chunks:
                async for chunk in chunks:
                    text += chunk
                    if len(text) > LONGEST_DIFF:
                        break
        work = review.work
        commits = await review.outgoing.commits(f"--max-count={MOST_COMMITS}") if sandbox.source else []
        commits = [each for each in commits if each.id != review.uncommitted]
        own = set(await review.outgoing.beyond(work.start).walk()) if review.has_carried else None
        carried = CarriedWork(
            commits=[each for each in commits if own is not None and each.id not in own],
            files=await review.files("carried"),
            uncommitted=await holds.paths(review.outgoing),
        )
        found = Diff(
            base=work.start,
            version=await version(work),
            files=await review.files("changes"),
            submodules=work.changed_submodules,
            carried=carried if carried.commits or carried.files or carried.uncommitted else None,
            commits=[each for each in commits if own is None or each.id in own],
            superseded=await review.superseded() if commits else [],
            text=text[:LONGEST_DIFF].decode(errors="replace"),
            truncated=len(text) > LONGEST_DIFF,
        )
    await end_tokens_in_files(lender.store, grant)
    return found


@asynccontextmanager
async def patch(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, part: Part
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The whole text of one part of the diff, binary files included."""
    sandbox = await sandbox_of(lender.store, grant)
    async with reviewed(saves, lender, sandbox) as review:
        await end_tokens_in_files(lender.store, grant)
        async with review.text(part, "--binary") as chunks:
            yield chunks
