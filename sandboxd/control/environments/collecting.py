"""Drops the environments that no new sandbox would be cloned from, and removes their volumes."""

import logging
import time

from sandboxd.errors import Problem
from sandboxd.rules.sandboxes import environment as rules
from sandboxd.runtimes import Runtime
from sandboxd.store import projects
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import environments

logger = logging.getLogger(__name__)

COLLECT_SECONDS = 60
_CLONED_SECONDS = 5
"""How often a volume that only its clones keep is tried again, at first."""


async def collect(store: Store, runtime: Runtime) -> None:
    """Collect after each build, and once a minute.

    A row goes first, so nothing new is cloned from it. Its volume goes in whichever round finds it with no row and no
    clone, so a server that is killed in between leaves nothing for good.
    """
    pause: float = _CLONED_SECONDS
    with store.hub.watch(environments.CHANGED) as watch:
        while True:
            if await store.read(_unwanted):
                await store.write(lambda tx: environments.remove(tx, _unwanted(tx)))
            left = await _remove_volumes(store, runtime)
            changed = await watch.wait(pause if left else COLLECT_SECONDS)
            pause = _CLONED_SECONDS if changed else min(2 * pause, COLLECT_SECONDS)


def _unwanted(tx: Tx) -> list[str]:
    starting = environments.live_builders(tx)
    known, now = environments.every(tx), time.time()
    starting |= environments.live_builders(tx)  # On PostgreSQL, a build may end or begin between these queries.
    found = []
    for project_id in {each.project_id for each in known}:
        own = [each for each in known if each.project_id == project_id]
        found += rules.unwanted(own, projects.effective(tx, project_id), starting, now)
    return [each.id for each in found]


async def _remove_volumes(store: Store, runtime: Runtime) -> bool:
    """Remove the volumes that have no row, and return whether any is left."""
    try:
        frozen = await runtime.environments()  # First, since a row is older than its volume.
        kept = {each.id for each in await store.read(environments.every) if each.state != "failed" and not each.blob}
        return not all([await runtime.remove_environment(id) for id in frozen - kept])
    except Problem as problem:
        logger.info("cannot collect old environments: %s", problem.message)
        return True
