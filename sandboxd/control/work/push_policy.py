"""Finds the carried files that a sandbox may not push unasked, whether by `git push` or by `thread pr`."""

from dataclasses import asdict

from sandboxd.control.links.lender import LinkLender
from sandboxd.control.work import carried
from sandboxd.control.work.snapshots import opened
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.work import carried as rows
from sandboxd.store.work.carried import CarriedRow
from sandboxd.workspaces.publish.carried import Holds, read_from_start


async def holds_of(saves: WorkStorage, lender: LinkLender, sandbox: Sandbox) -> Holds:
    """The carried files that need approval. For a sandbox from before they were recorded, its work is read."""
    while (holds := await lender.store.read(carried.holds, sandbox.id)) is None:
        async with opened(saves, lender, sandbox) as work:
            files = await read_from_start(work.git, work.repository, work.start)
        await lender.store.write(rows.record, CarriedRow(sandbox.id, None, True, asdict(files) if files else {}))
    return holds
