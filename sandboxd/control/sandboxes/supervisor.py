"""Carries out the capacity planner's decisions, and adopts the sandboxes of replicas that have died."""

import time
from dataclasses import dataclass
from functools import partial

from sandboxd.config import Config
from sandboxd.control.replica import Replica
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.fleet import StoredFleet
from sandboxd.control.sandboxes.keepers import Keepers
from sandboxd.control.threads import waits
from sandboxd.control.trees import Trees
from sandboxd.rules.sandboxes import capacity, deadlocks, sandbox_states
from sandboxd.rules.sandboxes.deadlocks import Deadlock
from sandboxd.rules.sandboxes.liveness import BEAT_SECONDS
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import hub, sandboxes, settings
from sandboxd.store.base import Tx

_REPLAN_SECONDS = 1
_RECHECK_KEEPERS_SECONDS = 30
_STANDSTILL_SECONDS = waits.GRACE_SECONDS + 1
"""A deadlock must last this long. A wait's hold outlives the wait by a few seconds, and can look like one."""


@dataclass(frozen=True)
class _Round:
    plan: capacity.Plan
    kept: list[Sandbox]
    """The sandboxes that this replica has just started or adopted."""
    news: dict[str, str]
    """Why it waits, for each sandbox in line whose threads have not been told yet."""


async def supervise(trees: Trees, config: Config, keepers: Keepers, replica: Replica) -> None:
    first_seen: dict[Deadlock, float] = {}
    recheck_at = 0.0
    with trees.store.hub.watch(hub.SANDBOXES) as watch:
        while True:
            if time.monotonic() >= recheck_at:  # The commit that made one ours may have outlived its caller.
                recheck_at = time.monotonic() + _RECHECK_KEEPERS_SECONDS
                for sandbox in await trees.store.read(sandboxes.kept_by, replica.id):
                    keepers.keep(sandbox)
            blocked = (
                await _run_round(trees, config, keepers, replica)
                if await trees.store.read(_needs_a_round, replica)
                else {}
            )
            first_seen = await _break_deadlocks(trees, config, blocked, first_seen) if blocked else {}
            quiet = BEAT_SECONDS if trees.store.shared else _RECHECK_KEEPERS_SECONDS
            await watch.wait(_REPLAN_SECONDS if blocked else quiet)


def _needs_a_round(tx: Tx, replica: Replica) -> bool:
    return sandboxes.any_in_line(tx) or bool(sandboxes.unkept(tx, replica.alive(tx)))


async def _run_round(trees: Trees, config: Config, keepers: Keepers, replica: Replica) -> dict[str, str]:
    """Plan once and act on it. Returns the full scope of each sandbox that still waits."""
    round = await trees.store.write(_plan_and_assign, config, keepers, replica)
    for sandbox in round.kept:
        keepers.keep(sandbox)
    for sandbox_id, why in round.news.items():
        await trees.store.write(lifecycle.wait_in_line, trees, sandbox_id, why)
    for keeper in filter(None, map(keepers.get, round.plan.sleep)):
        keeper.ask_to_sleep()
    return round.plan.blocked


def _plan_and_assign(tx: Tx, config: Config, keepers: Keepers, replica: Replica) -> _Round:
    settings.lock_installation(tx)  # One replica plans at a time.
    kept, alive = [], replica.alive(tx)
    for sandbox_id in sandboxes.unkept(tx, alive):
        with sandboxes.changing(tx, sandbox_id) as sandbox:
            if sandbox.owner not in alive:
                sandbox_states.take_over(sandbox, replica.id)
                kept.append(sandbox)
    fleet = StoredFleet(tx, config, idle_seconds=keepers.idle_seconds)
    plan = capacity.plan(fleet)
    for sandbox_id in plan.start:
        with sandboxes.changing(tx, sandbox_id) as sandbox:
            if sandbox.state == "pending":
                sandbox_states.start(sandbox, replica.id)
                kept.append(sandbox)
    for sandbox_id in plan.discard:
        lifecycle.discard_spare(tx, sandbox_id)
    limits = {s.id: (s.detail, fleet.limit(plan.blocked[s.id])) for s in fleet.waiting() if s.id in plan.blocked}
    news = {id: limit.reached for id, (told, limit) in limits.items() if limit and limit.reached != told}
    return _Round(plan, [sandbox for sandbox in kept if sandbox.owner == replica.id], news)


async def _break_deadlocks(
    trees: Trees, config: Config, blocked: dict[str, str], first_seen: dict[Deadlock, float]
) -> dict[Deadlock, float]:
    """End the deadlocks that have lasted. Returns since when each of the others has been seen."""
    now, young = time.monotonic(), {}
    for deadlock in await trees.store.read(lambda tx: deadlocks.find(StoredFleet(tx, config), blocked)):
        if now - (since := first_seen.get(deadlock, now)) < _STANDSTILL_SECONDS:
            young[deadlock] = since
        else:
            await trees.change(deadlock.root_id, partial(deadlocks.resolve, deadlock=deadlock))
    return young
