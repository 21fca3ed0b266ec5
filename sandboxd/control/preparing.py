"""Fills a sandbox's volume before its first turn, and saves what is on it before it goes."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxd.control import carried, lifecycle
from sandboxd.control.plane import Plane
from sandboxd.control.setting_up import SetUp
from sandboxd.errors import Problem
from sandboxd.link.session import Link
from sandboxd.model.sandbox import Project, Sandbox
from sandboxd.store import blobs, sandboxes, threads
from sandboxd.workspaces import Source

_CURRENT_SECONDS = 2
"""For this long, the answer that a spawn got from the remote stands."""


def source_of(sandbox: Sandbox) -> Source | None:
    return Source.from_json(sandbox.source) if sandbox.source else None


@asynccontextmanager
async def step(plane: Plane, sandbox: Sandbox, name: str) -> AsyncIterator[None]:
    """Time one step of a start, for the log and the trace of each thread that waits for it."""
    began = time.monotonic()

    async def log(error: str | None) -> None:
        fields = {"step": name, "duration": time.monotonic() - began, "error": error}
        await plane.store.write(lambda tx: lifecycle.log_to_waiting(tx, plane, sandbox.id, "sandbox.step", **fields))

    try:
        yield
    except Problem as problem:
        if problem.code != "capacity":
            await log(problem.code)
        raise
    if sandbox.user:
        await log(None)


async def prepare(plane: Plane, link: Link, sandbox: Sandbox, project: Project | None) -> None:
    if sandbox.prepared or sandbox.kind == "host":
        return
    workspaces, source = plane.workspaces, source_of(sandbox)
    branch = sandbox.branch or f"sandboxd/{sandbox.id}"
    if sandbox.saved:
        async with step(plane, sandbox, "checkout"):
            await workspaces.restore(link, source, branch, blobs.read(plane.store, sandbox.saved))
            if sandbox.saved_homes:
                await workspaces.restore_homes(link, blobs.read(plane.store, sandbox.saved_homes))
    elif project:
        async with step(plane, sandbox, "checkout"):
            source = (
                await _current(plane, sandbox, source)
                if source
                else await workspaces.resolve(project.repo, project.ref)
            )
            await workspaces.checkout(
                link, source, branch, blobs.read(plane.store, sandbox.carry) if sandbox.carry else None
            )
            if sandbox.carry:
                await carried.remember(plane.store, workspaces, sandbox.id, source, sandbox.carry)
    if project and project.setup:
        async with step(plane, sandbox, "setup"):
            await SetUp(plane, link, sandbox, project.setup).with_full_reach()


async def _current(plane: Plane, sandbox: Sandbox, source: Source) -> Source:
    """A sandbox that waited in line, or failed and is tried again, starts from where its branch is now."""
    first_try = sandbox.epoch <= 1
    if first_try and time.time() - sandbox.created_at < _CURRENT_SECONDS:
        return source
    now = await plane.workspaces.resolve(source.repo, source.ref, source.pr_url or None)
    await plane.store.write(lambda tx: sandboxes.update(tx, sandbox, source=now.to_json()))
    return now


def holds_work(sandbox: Sandbox) -> bool:
    """Whether its volume may have something that is nowhere else."""
    return sandbox.kind == "cloud" and sandbox.used and not sandbox.released and sandbox.removal != "discard"


async def save(plane: Plane, link: Link, sandbox: Sandbox) -> None:
    """Save its work, and its conversations too if a message could still reach one of them."""
    work, homes = (blobs.Writer(plane.store, sandbox.user, plane.config.limits.upload) for _ in range(2))
    await plane.workspaces.save(link, source_of(sandbox), work.write)
    if talking := await plane.store.read(threads.live_in, sandbox.id):
        await plane.workspaces.save_homes(link, homes.write)
    await plane.store.write(
        lifecycle.record_saved, sandbox, await work.finish(), await homes.finish() if talking else None
    )
