"""Keeps a few sandboxes started ahead. A spare is a sandbox with no user yet, and is never used twice."""

import asyncio
import hashlib
import time
from contextlib import suppress
from dataclasses import replace

from sandboxd.config import Config
from sandboxd.config.sandbox import SandboxConfig
from sandboxd.control.replica import Replica
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.fleet import StoredFleet
from sandboxd.control.trees import Trees
from sandboxd.errors import Problem
from sandboxd.link import bundle
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes import capacity, devcontainer_notes
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.runtimes import Runtime
from sandboxd.store import hub, projects, sandboxes, settings
from sandboxd.store.base import Store, Tx

RECENT_SECONDS = 4 * 3600
RECENT_PROJECTS = 4
_QUIET_SECONDS = 0.5
_RETRY_SECONDS = 600
_START_SECONDS = 10
"""A sandbox that is starting has the engine to itself for this long."""


def image_of(config: SandboxConfig, project: Project | None) -> str:
    return (project and project.effective.image) or config.image


def is_anonymous(image: str, project: Project | None) -> bool:
    return project is not None and project.repository_names(image)


def key(config: Config, image_id: str, project: Project | None) -> str:
    """A digest of all that a spare is made from. When any of it changes, no request matches that spare any more."""
    parts = (
        image_id,
        bundle.version(),
        config.sandbox,
        config.kubernetes,
        project and (project.id, project.revision),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


async def refill(store: Store, config: Config, runtime: Runtime) -> None:
    with store.hub.watch(hub.SANDBOXES) as watch:
        while True:
            wanted = await _wanted(store, config, runtime)
            if wanted is not None:
                await store.write(_adjust, config, wanted)
            await watch.wait(60)
            # Refilling competes with live requests for the engine, so it waits for a lull.
            for _ in range(10):
                await asyncio.sleep(_QUIET_SECONDS)
                if not await watch.wait(0):
                    break


async def _wanted(store: Store, config: Config, runtime: Runtime) -> dict[str, Project | None] | None:
    """The kinds of spare to keep, by key; None if the engine cannot say."""
    if not config.sandbox.spares:
        return {}
    recent = await store.read(projects.recently_used, time.time() - RECENT_SECONDS, RECENT_PROJECTS)
    wanted: dict[str, Project | None] = {}
    for project in [None, *recent]:
        if project and devcontainer_notes.obstacle(project):
            continue
        image = image_of(config.sandbox, project)
        try:
            image_id = await runtime.check(image, anonymous=is_anonymous(image, project))
            wanted[key(config, image_id, project)] = project
        except Problem as problem:
            if problem.code == "engine_down":
                return None
    return wanted


def _adjust(tx: Tx, config: Config, wanted: dict[str, Project | None]) -> None:
    """Retire the spares that nothing would claim, and start at most one new one."""
    settings.lock_installation(tx)
    now = time.time()
    counts = {key: 1 if project else config.sandbox.spares for key, project in wanted.items()}
    failing = sandboxes.failed_spare_keys(tx, now - _RETRY_SECONDS)
    plan = capacity.plan_spares(StoredFleet(tx, config), sandboxes.spares(tx), counts, failing)
    for sandbox_id in plan.discard:
        lifecycle.discard_spare(tx, sandbox_id)
    if plan.add and not sandboxes.any_started_since(tx, now - _START_SECONDS):
        project = wanted[plan.add]
        spare = Sandbox(new_id("sb"), now, None, project.id if project else None, spare_key=plan.add)
        image = image_of(config.sandbox, project)
        sandboxes.add(tx, replace(spare, image=image, anonymous_image=is_anonymous(image, project)))


async def remove_own(trees: Trees, runtime: Runtime, replica: Replica) -> None:
    """Remove this replica's spares at shutdown, after its keepers have ended."""

    def retire(tx: Tx) -> list[Sandbox]:
        own = (spare for spare in sandboxes.spares(tx) if spare.owner == replica.id)
        return [locked for spare in own if (locked := lifecycle.discard_spare(tx, spare.id))]

    async def remove(spare: Sandbox) -> None:
        with suppress(Problem):  # The next keeper finishes the job.
            await runtime.remove(spare.id)
            await trees.store.write(lifecycle.finish_removal, trees, spare)

    await asyncio.gather(*map(remove, await trees.store.write(retire)))
