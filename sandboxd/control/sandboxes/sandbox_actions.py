"""What callers do with a sandbox."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxd.control.auth import authorize
from sandboxd.control.plane import Plane
from sandboxd.control.requests import NewSandbox
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend import storage
from sandboxd.control.threads import placement
from sandboxd.errors import Conflict, Invalid, NotFound, Unavailable
from sandboxd.link.session import Link
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import caller_span
from sandboxd.rules.link_messages import ExecParams, ExecResult
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.stopping import evict
from sandboxd.store import hub, idempotency, retention, sandboxes
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page

_UNREACHABLE_SECONDS = 60


async def create(plane: Plane, who: Principal, request: NewSandbox, key: idempotency.Key | None) -> Sandbox:
    """A sandbox of its own, once it is ready for commands."""
    access.require_person(who, "make sandboxes")
    access.require_worker(who, "make sandboxes")
    project = await plane.store.read(authorize.project, who, request.project) if request.project else None
    fresh = await placement.plan(plane, request, project, None, storage.Carries(plane, who.user, None))

    def make(tx: Tx) -> list[str]:
        storage.admit(tx, plane, who.user)
        return [placement.provide(tx, fresh, who.user, standalone=True).id]

    def provide(tx: Tx) -> Sandbox:
        (sandbox_id,) = idempotency.once(tx, key, lambda: make(tx))
        return sandboxes.get(tx, sandbox_id)

    return await _ready(plane, await plane.store.write(provide))


def listing(tx: Tx, who: Principal, spares: bool, limit: int, cursor: str | None) -> Page[Sandbox]:
    access.require_person(who, "list sandboxes")
    return sandboxes.listing(tx, authorize.only_user(who), spares, limit, cursor)


async def _ready(plane: Plane, sandbox: Sandbox) -> Sandbox:
    """Wake the sandbox, and wait until this replica or another one has its link."""

    def wake(tx: Tx) -> None:
        with sandboxes.changing(tx, sandbox.id) as current:
            if current.state != "removed":
                sandbox_states.wake(current)

    woken = sandbox.state != "failed"
    with plane.store.hub.watch(hub.sandbox(sandbox.id)) as watch:
        watch.event.set()  # It may have changed since the caller read it.
        while True:
            keeper = plane.keepers.get(sandbox.id)
            linked = sandbox.owner != plane.replica or (keeper and keeper.link)
            if sandbox_states.takes_turns(sandbox) and linked:
                return sandbox
            if sandbox.reason and (sandbox.state == "removed" or (sandbox.state == "failed" and woken)):
                kind = Invalid if sandbox.reason in ("setup", "checkout") else Unavailable
                raise kind(sandbox.reason, sandbox.detail or "the sandbox could not start")
            if sandbox.state == "removed" or sandbox.is_being_deleted:
                raise NotFound("unknown_sandbox", f"sandbox {sandbox.id} has been removed")
            if sandbox.state in ("asleep", "failed"):
                await plane.store.write(wake)
                woken = True
            stirred = await watch.wait(_UNREACHABLE_SECONDS if sandbox.state == "ready" else None)
            if plane.draining or not stirred:
                raise _unreachable(sandbox)
            sandbox = await plane.store.read(sandboxes.get, sandbox.id)


@asynccontextmanager
async def use(plane: Plane, sandbox: Sandbox) -> AsyncIterator[Link]:
    """The sandbox's link, waking it if need be. It does not sleep meanwhile. `sandbox` is a row just read."""
    give_up = time.monotonic() + _UNREACHABLE_SECONDS
    while True:
        sandbox = await _ready(plane, sandbox)
        keeper = plane.keepers.get(sandbox.id)
        if keeper and keeper.link:
            with keeper.lent() as link:
                yield link
            return
        from sandboxd.control.links import relay  # Only replicas need a WebSocket client.

        async with relay.borrow(plane, sandbox) as borrowed:
            if borrowed:
                yield borrowed
                return
        if time.monotonic() > give_up:
            raise _unreachable(sandbox)
        await asyncio.sleep(0.2)  # Its replica is relinking, or has died and is about to be replaced.
        sandbox = await plane.store.read(sandboxes.get, sandbox.id)


def _unreachable(sandbox: Sandbox) -> Unavailable:
    return Unavailable("link_closed", f"sandbox {sandbox.id} cannot be reached just now; try again")


def command_env(traceparent: str | None) -> dict[str, str]:
    """What a command that a caller runs in a sandbox gets: the caller's trace, or a new one."""
    given = traceparent if caller_span(traceparent) else None
    return {"TRACEPARENT": given or f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"}


async def execute(plane: Plane, sandbox: Sandbox, params: ExecParams) -> ExecResult:
    async with use(plane, sandbox) as link:
        return await link.call("exec", params)


async def delete(plane: Plane, sandbox: Sandbox, *, force: bool) -> Sandbox:
    """Remove it once its work is saved, or at once if `force`. A message to a thread of it rebuilds it."""

    def request(tx: Tx) -> None:
        lifecycle.lock_trees(tx, sandbox.id)
        lifecycle.request_removal(tx, sandbox.id, "discard" if force else "save")
        lifecycle.in_trees(tx, plane, sandbox.id, lambda tree: evict(tree, sandbox.id, _DELETED))

    if sandbox.state == "removed":  # Only its saved work is left, which a thread may still need.
        if not (force and await plane.store.write(retention.remove_sandbox_if_unused, sandbox.id)):
            raise NotFound("unknown_sandbox", f"sandbox {sandbox.id} has been removed")
        return sandbox
    await plane.store.write(request)
    after = await lifecycle.removed(plane, sandbox.id)
    if after.state == "failed":
        fix = f"to remove it all the same: sandboxd sandbox delete {sandbox.id} --force"
        raise Conflict(after.reason or "save_failed", f"{after.detail}; {fix}")
    return after


_DELETED = "its sandbox was deleted; the next message rebuilds it from its saved work"
