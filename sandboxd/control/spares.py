"""Keeps a few sandboxes started ahead. A spare is a sandbox with no user yet, and is never used twice."""

import asyncio
import hashlib
import time
from collections import Counter
from contextlib import suppress

from sandboxd.control import lifecycle
from sandboxd.control.plane import Plane
from sandboxd.errors import Problem
from sandboxd.link import bundle
from sandboxd.model.ids import new_id
from sandboxd.model.sandbox import AWAKE, Project, Sandbox
from sandboxd.store import hub, projects, sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import projects as project_table
from sandboxd.store.tables.sandboxes import sandboxes as table

RECENT_SECONDS = 4 * 3600
RECENT_PROJECTS = 4
_QUIET_SECONDS = 0.5
_RETRY_SECONDS = 600
_LIVE = table.c.state.in_(("pending", *AWAKE))


def image_of(plane: Plane, project: Project | None) -> str:
    return (project and project.image) or plane.config.sandbox.image


def key(plane: Plane, image_id: str, project: Project | None) -> str:
    """All that a spare was made from. When any of it changes, no request matches that spare any more."""
    parts = (
        image_id,
        bundle.version(),
        plane.config.sandbox,
        plane.config.kubernetes,
        project and (project.id, project.revision),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


async def refill(plane: Plane) -> None:
    with plane.store.hub.watch(hub.SANDBOXES) as watch:
        while True:
            wanted = await _wanted(plane)
            if wanted is not None:
                await plane.store.write(_adjust, plane, wanted)
            await watch.wait(60)
            # Refilling competes with live requests for the engine, so it waits for a lull.
            for _ in range(10):
                await asyncio.sleep(_QUIET_SECONDS)
                if not await watch.wait(0):
                    break


async def _wanted(plane: Plane) -> dict[str, Project | None] | None:
    """The kinds of spare to keep, by key; None if the engine cannot say."""
    if not plane.config.sandbox.spares:
        return {}
    recent = await plane.store.read(projects.where, project_table.c.used_at > time.time() - RECENT_SECONDS)
    wanted: dict[str, Project | None] = {}
    for project in [None, *sorted(recent, key=lambda project: -(project.used_at or 0))[:RECENT_PROJECTS]]:
        try:
            wanted[key(plane, await plane.runtime.check(image_of(plane, project)), project)] = project
        except Problem as problem:
            if problem.code == "engine_down":
                return None
    return wanted


def _adjust(tx: Tx, plane: Plane, wanted: dict[str, Project | None]) -> None:
    """Retire the spares that nothing would claim, and start at most one new one."""
    settings.lock_installation(tx)
    live = sandboxes.where(tx, _LIVE)
    have: Counter[str] = Counter()
    for spare in live:
        if spare.spare_key in wanted:
            have[spare.spare_key] += not spare.removal
        elif spare.spare_key and not spare.removal and (spare := sandboxes.get(tx, spare.id, lock=True)).user is None:
            lifecycle.request_removal(tx, spare, "discard")
    now = time.time()
    busy = any(s.state == "pending" or (s.state == "starting" and now - s.changed_at < 10) for s in live)
    if busy or len(live) >= plane.config.sandbox.max:
        return
    lately_removed = sandboxes.where(tx, table.c.state == "removed", table.c.changed_at > now - _RETRY_SECONDS)
    failing = {spare.spare_key for spare in lately_removed if spare.reason}
    for spare_key, project in wanted.items():
        if have[spare_key] < (1 if project else plane.config.sandbox.spares) and spare_key not in failing:
            project_id = project.id if project else None
            sandboxes.add(
                tx, Sandbox(new_id("sb"), now, None, project_id, image=image_of(plane, project), spare_key=spare_key)
            )
            return


async def remove_own(plane: Plane) -> None:
    """At shutdown, after this replica's keepers have ended."""

    def retire(tx: Tx) -> list[Sandbox]:
        own = sandboxes.where(tx, _LIVE, table.c.user.is_(None), table.c.owner == plane.replica)
        locked = [spare for found in own if (spare := sandboxes.get(tx, found.id, lock=True)).user is None]
        for spare in locked:
            lifecycle.request_removal(tx, spare, "discard")
        return locked

    async def remove(spare: Sandbox) -> None:
        with suppress(Problem):  # The next keeper finishes the job.
            await plane.runtime.remove(spare.id)
            await plane.store.write(lifecycle.finish_removal, plane, spare)

    await asyncio.gather(*map(remove, await plane.store.write(retire)))
