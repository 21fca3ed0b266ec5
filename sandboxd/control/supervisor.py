"""Decides which sandboxes start, and runs a keeper for each awake one that this replica owns."""

import asyncio
import time
from collections import Counter
from typing import Any

from sqlalchemy import Row, select

from sandboxd.control import lifecycle, preparing, replicas
from sandboxd.control.keeper import Keeper
from sandboxd.control.plane import Plane
from sandboxd.model.sandbox import AWAKE, Sandbox
from sandboxd.store import hub, sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import sandboxes as table

_LIVE = select(table.c.id, table.c.state, table.c.owner, table.c.epoch, table.c.user, table.c.kind).where(
    table.c.state.in_(("pending", *AWAKE))
)
_IDLE_SECONDS = 2


async def supervise(plane: Plane) -> None:
    with plane.store.hub.watch(hub.SANDBOXES) as watch:
        while True:
            rows, alive = await plane.store.read(lambda tx: (list(tx.execute(_LIVE)), replicas.alive(tx, plane)))
            line: dict[str, str] = {}
            if any(row.state == "pending" or row.owner not in alive for row in rows):
                rows, line = await plane.store.write(_assign, plane)
            await _match_keepers(plane, rows)
            for sandbox_id, why in line.items():
                await plane.store.write(lifecycle.wait_in_line, plane, sandbox_id, why)
            waiting = sum(row.state == "pending" for row in rows)
            _make_room(plane, waiting)
            await watch.wait(1 if waiting else replicas.BEAT_SECONDS if plane.store.shared else None)


def _assign(tx: Tx, plane: Plane) -> tuple[list[Row[Any]], dict[str, str]]:
    """Adopt what no live replica keeps, and start what there is room for. Returns the news for those left in line."""
    settings.lock_installation(tx)
    alive = replicas.alive(tx, plane)
    rows = list(tx.execute(_LIVE))
    for row in rows:
        if row.state != "pending" and row.owner not in alive:
            sandbox = sandboxes.get(tx, row.id, lock=True)
            if sandbox.state in AWAKE and sandbox.owner not in alive:
                take_over(tx, plane, sandbox)
    awake = Counter(row.user for row in rows if row.state != "pending" and row.kind == "cloud")
    most = plane.config.sandbox.max
    line: dict[str, str] = {}
    pending = sandboxes.where(tx, table.c.state == "pending")
    while pending:
        # The line is fair: first comes whoever has the fewest sandboxes awake. Spares come last.
        sandbox = min(pending, key=lambda waiting: (waiting.user is None, awake[waiting.user]))
        pending.remove(sandbox)
        needs_room = sandbox.kind == "cloud" and (not sandbox.removal or preparing.holds_work(sandbox))
        if needs_room and awake.total() >= most:
            why = f"all {most} sandboxes are in use (sandbox.max)"
            if sandbox.detail != why:
                line[sandbox.id] = why
            continue
        sandbox = sandboxes.get(tx, sandbox.id, lock=True)
        if sandbox.state == "pending":
            take_over(tx, plane, sandbox, state="starting")
            awake[sandbox.user] += needs_room
    if awake.total() >= most and awake[None] and any(row.state == "pending" and row.user for row in tx.execute(_LIVE)):
        for spare in sandboxes.where(tx, table.c.state.in_(AWAKE), table.c.user.is_(None), table.c.removal.is_(None)):
            if (spare := sandboxes.get(tx, spare.id, lock=True)).user is None:
                lifecycle.request_removal(tx, spare, "discard")
    return list(tx.execute(_LIVE)), line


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


def _make_room(plane: Plane, waiting: int) -> None:
    """Ask the sandboxes that have been idle longest to sleep. A busy one declines, and goes to the back."""
    quiet_since = time.monotonic() - _IDLE_SECONDS
    awake = (k for k in plane.keepers.values() if k.link and k.sandbox.user and k.sandbox.kind == "cloud")
    for keeper in sorted((k for k in awake if k.used_at < quiet_since), key=lambda k: k.used_at)[:waiting]:
        keeper.crowded = True
        keeper.poke()


async def let_go(plane: Plane) -> None:
    """At shutdown: sandboxes run on, and whoever comes next adopts them."""
    tasks = [keeper.task for keeper in plane.keepers.values()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    plane.keepers.clear()
