"""What one turn changed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import assembling, finding
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.work.diffs import Diff, read_text
from sandboxd.control.work.snapshots import end_tokens_in_files
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Invalid
from sandboxd.store.work.checkpoints import Checkpoint
from sandboxd.workspaces.publish.outgoing import Outgoing
from sandboxd.workspaces.publish.review import Part, Review, version
from sandboxd.workspaces.work import Work


@asynccontextmanager
async def _reviewed(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, turn: int, part: Part
) -> AsyncIterator[tuple[Review, Checkpoint, list[str]]]:
    """A turn's changes, its checkpoint, and the submodules in which it changed something."""
    if part != "changes":
        raise Invalid("usage", f"one turn's diff has no part `{part}`; leave out the turn or the part")
    sandbox = await finding.sandbox_of(lender.store, grant.require("read"))
    found = await finding.of_turn(lender, grant, sandbox, turn)
    if found.start is None or found.files is None:
        raise assembling.no_checkpoint()
    async with assembling.pool(saves, sandbox) as pool:
        before, after = (await pool.load(found.start)).parts, (await pool.load(found.files)).parts
        git, repository, start = pool.objects.git, pool.objects.path, before[0].files
        earlier = {each.path: each.files for each in before}
        inner = [each.path for each in after[1:] if earlier.get(each.path, each.head) != each.files]
        await end_tokens_in_files(lender.store, grant)
        yield (
            Review(Work(git, repository, after, start), Outgoing(git, repository, after[0].files, []), start),
            found,
            inner,
        )


async def diff(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, turn: int, *, stat: bool, part: Part
) -> Diff:
    async with _reviewed(saves, lender, grant, turn, part) as (review, found, submodules):
        text, truncated = ("", False) if stat else await read_text(review, part)
        return Diff(
            base=review.work.start,
            version=await version(review.work),
            files=await review.files("changes"),
            submodules=submodules,
            carried=None,
            commits=[],
            superseded=[],
            text=text,
            truncated=truncated,
            beside=found.beside,
        )


@asynccontextmanager
async def patch(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, turn: int, part: Part
) -> AsyncIterator[AsyncIterator[bytes]]:
    async with _reviewed(saves, lender, grant, turn, part) as (review, _, _), review.text(part, "--binary") as chunks:
        yield chunks
