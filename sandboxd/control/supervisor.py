"""Decides which sandboxes start, and runs a keeper for each awake one that this replica owns."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Row, select

from sandboxd.control import lifecycle, preparing, quotas, replicas
from sandboxd.control.keeper import Keeper
from sandboxd.control.plane import Plane
from sandboxd.model.sandbox import AWAKE, Sandbox
from sandboxd.model.users import EVERYONE, scopes
from sandboxd.store import hub, sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import sandboxes as table

_LIVE = select(*table.c["id", "state", "owner", "epoch", "user", "project_id", "kind"]).where(
    table.c.state.in_(("pending", *AWAKE))
)
_IDLE_SECONDS = 2


@dataclass
class _Line:
    """The sandboxes that must wait."""

    news: dict[str, str] = field(default_factory=dict)
    """Why, for each that has not been told yet."""
    blocked: Counter[str] = field(default_factory=Counter)
    """How many wait for room in each scope."""


async def supervise(plane: Plane) -> None:
    with plane.store.hub.watch(hub.SANDBOXES) as watch:
        while True:
            rows, alive = await plane.store.read(lambda tx: (list(tx.execute(_LIVE)), replicas.alive(tx, plane)))
            line = _Line()
            if any(row.state == "pending" or row.owner not in alive for row in rows):
                rows, line = await plane.store.write(_assign, plane)
            await _match_keepers(plane, rows)
            for sandbox_id, why in line.news.items():
                await plane.store.write(lifecycle.wait_in_line, plane, sandbox_id, why)
            _make_room(plane, line.blocked)
            waiting = any(row.state == "pending" for row in rows)
            await watch.wait(1 if waiting else replicas.BEAT_SECONDS if plane.store.shared else None)


def _counts_towards(user: str | None, project_id: str | None) -> list[str]:
    return [*(scopes(user, project_id) if user else ()), EVERYONE]


def _assign(tx: Tx, plane: Plane) -> tuple[list[Row[Any]], _Line]:
    """Adopt what no live replica keeps, and start what there is room for."""
    settings.lock_installation(tx)
    alive = replicas.alive(tx, plane)
    rows = list(tx.execute(_LIVE))
    awake: Counter[str] = Counter()
    for row in rows:
        if row.state != "pending" and row.owner not in alive:
            sandbox = sandboxes.get(tx, row.id, lock=True)
            if sandbox.state in AWAKE and sandbox.owner not in alive:
                take_over(tx, plane, sandbox)
        if row.state != "pending" and row.kind == "cloud":
            awake.update(_counts_towards(row.user, row.project_id))
    line = _start_in_turn(tx, plane, awake)
    if line.blocked[EVERYONE]:
        for spare in sandboxes.where(tx, table.c.state.in_(AWAKE), table.c.user.is_(None), table.c.removal.is_(None)):
            if (spare := sandboxes.get(tx, spare.id, lock=True)).user is None:
                lifecycle.request_removal(tx, spare, "discard")
    return list(tx.execute(_LIVE)), line


def _start_in_turn(tx: Tx, plane: Plane, awake: Counter[str]) -> _Line:
    pending = sandboxes.where(tx, table.c.state == "pending")
    wanted = {scope for sandbox in pending for scope in scopes(sandbox.user, sandbox.project_id)}
    most = {account.scope: account.sandboxes for account in quotas.accounts(tx, plane.config.limits, wanted)}
    most[EVERYONE] = plane.config.sandbox.max
    line = _Line()
    while pending:
        # The line is fair: first comes whoever has the fewest sandboxes awake. Spares come last.
        sandbox = min(pending, key=lambda waiting: (waiting.user is None, awake[f"user:{waiting.user}"]))
        pending.remove(sandbox)
        needs_room = sandbox.kind == "cloud" and (not sandbox.removal or preparing.holds_work(sandbox))
        own = _counts_towards(sandbox.user, sandbox.project_id) if needs_room else []
        # One that wakes only to be saved and removed runs nothing, so no quota holds it back.
        for scope in own[-1:] if sandbox.removal else own:
            if (limit := most[scope]) is not None and awake[scope] >= limit:
                cause = "sandbox.max" if scope == EVERYONE else "the quota of " + " ".join(quotas.named(tx, scope))
                if sandbox.detail != (why := f"all {limit} sandboxes are in use ({cause})"):
                    line.news[sandbox.id] = why
                line.blocked[scope] += sandbox.user is not None
                break
        else:
            sandbox = sandboxes.get(tx, sandbox.id, lock=True)
            if sandbox.state == "pending":
                take_over(tx, plane, sandbox, state="starting")
                awake.update(own)
    return line


def take_over(tx: Tx, plane: Plane, sandbox: Sandbox, **changes: Any) -> None:
    """Make this replica the keeper of a locked sandbox."""
    sandboxes.update(tx, sandbox, owner=plane.replica, epoch=sandbox.epoch + 1, **changes)


async def _match_keepers(plane: Plane, rows: list[Row[Any]]) -> None:
    mine = {row.id: row.epoch for row in rows if row.owner == plane.replica and row.state != "pending"}
    for sandbox_id, keeper in list(plane.keepers.items()):
        if mine.get(sandbox_id) != keeper.sandbox.epoch:
            keeper.task.cancel()
            del plane.keepers[sandbox_id]
    if new := mine.keys() - plane.keepers.keys():
        for sandbox in await plane.store.read(sandboxes.where, table.c.id.in_(new), table.c.owner == plane.replica):
            plane.keepers[sandbox.id] = Keeper(plane, sandbox)


def _make_room(plane: Plane, blocked: Counter[str]) -> None:
    """In each full scope, ask the longest idle sandboxes to sleep. A busy one declines, and goes to the back."""
    quiet_since = time.monotonic() - _IDLE_SECONDS
    for scope, waiting in blocked.items():
        awake = (k for k in plane.keepers.values() if k.link and k.sandbox.user and k.sandbox.kind == "cloud")
        within = (k for k in awake if scope in _counts_towards(k.sandbox.user, k.sandbox.project_id))
        for keeper in sorted((k for k in within if k.used_at < quiet_since), key=lambda k: k.used_at)[:waiting]:
            keeper.crowded = True
            keeper.poke()


async def let_go(plane: Plane) -> None:
    """At shutdown: sandboxes run on, and whoever comes next adopts them."""
    tasks = [keeper.task for keeper in plane.keepers.values()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    plane.keepers.clear()
