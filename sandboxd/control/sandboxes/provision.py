"""Fills a sandbox's volume before its first turn."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.sandboxes.setup_command import SetUp
from sandboxd.control.trees import Trees
from sandboxd.control.work import carried, restoring, trust
from sandboxd.errors import Problem
from sandboxd.link.session import Link
from sandboxd.rules.event_types import SandboxStep
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.store.work import blobs

_CURRENT_SECONDS = 2
"""For this long, the answer that a spawn got from the remote stands."""


@asynccontextmanager
async def step(trees: Trees, sandbox: Sandbox, name: str, *, quiet: bool = False) -> AsyncIterator[None]:
    """Time one step of a start, for the log and the trace of each thread that waits. A `quiet` one only if it fails."""
    began = time.monotonic()

    async def log(error: str | None) -> None:
        event = SandboxStep(type="sandbox.step", step=name, duration=time.monotonic() - began, error=error)
        await trees.store.write(lambda tx: lifecycle.log_to_waiting(tx, trees, sandbox.id, event))

    try:
        yield
    except Problem as problem:
        if problem.code != "capacity":
            await log(problem.code)
        raise
    if sandbox.user and not quiet:
        await log(None)


class NeedsNewVolume(Problem):
    """Set-up must run on a volume that untrusted code has been on. It holds no work, so it is to be replaced."""


async def prepare(parts: ProvisionParts, link: Link, sandbox: Sandbox, project: Project | None) -> None:
    """Check out the sandbox's code and run the project's set-up.

    Set-up has full access only while all that has been on the volume is trusted. Other code comes after it.
    """
    if sandbox.prepared or sandbox.kind == "host":
        return
    async with step(parts.trees, sandbox, "checkout", quiet=True):
        source = await _starting_point(parts, sandbox, project)
    set_up = SetUp(parts, link, sandbox, project.setup) if project and project.setup else None
    if set_up and sandbox.touched and (not sandbox.used or await _is_empty(link)):
        raise NeedsNewVolume("new_volume", "its volume is replaced before set-up")

    if source is None or _is_all_trusted(sandbox, source):
        await _fill(parts, link, sandbox, source)
        if set_up:
            async with step(parts.trees, sandbox, "setup"):
                await set_up.run_with_full_access()
        return

    base, at_start = source.trusted_commit, False
    if set_up and base and not sandbox.touched:
        if await _check_out_base(parts, link, sandbox, replace(source, commit=base)):
            at_start = base == source.commit
            async with step(parts.trees, sandbox, "setup"):
                await set_up.run_with_full_access()
        else:
            base = None
    if sandbox.user is None:
        return  # A spare waits at the base.
    await parts.store.write(lifecycle.apply, sandbox, sandbox_states.touch)
    await _fill(parts, link, sandbox, source, at_start=at_start)
    in_use = sandbox.touched and sandbox_states.holds_work(sandbox)  # It has its packages already.
    if set_up and not in_use and await set_up.is_outdated(base):
        async with step(parts.trees, sandbox, "setup"):
            await set_up.run_with_agent_access(has_base=base is not None)


def _is_all_trusted(sandbox: Sandbox, source: Source) -> bool:
    carries_other_code = sandbox.carry is not None and not source.carry_trusted
    return source.is_trusted and not (sandbox.touched or sandbox.saved or carries_other_code)


async def _is_empty(link: Link) -> bool:
    """Ask the sandbox whether its workspace is empty. A false yes costs it its volume, and a false no its set-up."""
    return (await link.call("exec", {"argv": ["sh", "-c", 'all=$(ls -A) && [ -z "$all" ]']}))["exit_code"] == 0


def _branch(sandbox: Sandbox) -> str:
    return sandbox.branch or f"sandboxd/{sandbox.id}"


async def _check_out_base(parts: ProvisionParts, link: Link, sandbox: Sandbox, base: Source) -> bool:
    """Check out the trusted base. False if saved work has outlived that base: the work is restored all the same."""
    try:
        async with step(parts.trees, sandbox, "checkout"):
            if sandbox.saved:
                return await restoring.check_out(parts.saves, link, sandbox, base, _branch(sandbox)) == base.commit
            await parts.workspaces.checkout(link, base, _branch(sandbox))
    except Problem:
        if link.closed or not sandbox.saved:
            raise
        return False
    return True


async def _fill(
    parts: ProvisionParts, link: Link, sandbox: Sandbox, source: Source | None, *, at_start: bool = False
) -> None:
    """Puts the code in the workspace: what was saved, or else the source with what is carried."""
    workspaces, branch = parts.workspaces, _branch(sandbox)
    if sandbox.saved:
        async with step(parts.trees, sandbox, "checkout"):
            if source and not at_start:
                await restoring.check_out(parts.saves, link, sandbox, source, branch)
            await restoring.apply(parts.saves, link, sandbox)
    elif source:
        async with step(parts.trees, sandbox, "checkout"):
            await workspaces.checkout(
                link, source, branch, blobs.read(parts.store, sandbox.carry) if sandbox.carry else None
            )
            if sandbox.carry:
                await carried.remember(parts.store, workspaces, sandbox.id, source, sandbox.carry)


async def _starting_point(parts: ProvisionParts, sandbox: Sandbox, project: Project | None) -> Source | None:
    """Find the commit to check out.

    A sandbox that waited in line, or failed and is tried again, starts from where its branch is now.
    """
    if (source := sandbox.source) is None:
        return (
            await trust.resolve(parts.store, parts.workspaces, project.repo, project.ref)
            if project and not sandbox.saved
            else None
        )
    just_resolved = sandbox.epoch <= 1 and time.time() - sandbox.created_at < _CURRENT_SECONDS
    if source.trust and (sandbox.saved or just_resolved):
        return source
    now = await (
        trust.judge_stored(parts.store, parts.workspaces, source)
        if sandbox.saved
        else trust.follow(parts.store, parts.workspaces, sandbox, source)
    )
    now = replace(now, restricted=sandbox.restricted)

    def move(row: Sandbox) -> None:
        row.source = now

    await parts.store.write(lifecycle.apply, sandbox, move)
    move(sandbox)
    return now
