"""What callers do with a sandbox."""

import os
from contextlib import AbstractAsyncContextManager

from sandboxd.control.auth import authorize
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.requests import NewSandbox
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend import storage
from sandboxd.control.threads import placement
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.control.trees import Trees
from sandboxd.errors import Conflict, Forbidden, NotFound
from sandboxd.link.session import Link
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import caller_span
from sandboxd.rules.link_messages import ExecParams, ExecResult
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.stopping import evict
from sandboxd.store import idempotency, retention, sandboxes
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page


async def create(parts: SpawnParts, who: Principal, request: NewSandbox, key: idempotency.Key | None) -> Sandbox:
    """Make a standalone sandbox, and return it once it is ready for commands."""
    access.require_person(who, "make sandboxes")
    access.require_worker(who, "make sandboxes")
    project = await parts.store.read(authorize.project, who, request.project) if request.project else None
    fresh = await placement.plan(parts, request, project, None, storage.Carries(parts.space, who.user, None))

    def make(tx: Tx) -> list[str]:
        storage.admit(tx, parts.space, who.user)
        return [placement.provide(tx, fresh, who.user, standalone=True).id]

    def provide(tx: Tx) -> Sandbox:
        (sandbox_id,) = idempotency.once(tx, key, lambda: make(tx))
        return sandboxes.get(tx, sandbox_id)

    return await parts.lender.ready(await parts.store.write(provide))


def listing(tx: Tx, who: Principal, spares: bool, limit: int, cursor: str | None) -> Page[Sandbox]:
    access.require_person(who, "list sandboxes")
    return sandboxes.listing(tx, authorize.only_user(who), spares, limit, cursor)


def command_env(traceparent: str | None) -> dict[str, str]:
    """The environment of a command that a caller runs in a sandbox: the caller's trace, or a new one."""
    given = traceparent if caller_span(traceparent) else None
    return {"TRACEPARENT": given or f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"}


def require_isolated(sandbox: Sandbox) -> None:
    if sandbox.kind == "host":
        raise Forbidden("not_isolated", f"sandbox {sandbox.id} is a person's own machine; work on it there")


def enter(lender: LinkLender, who: Principal, sandbox: Sandbox) -> AbstractAsyncContextManager[Link]:
    """The sandbox's link, for a caller's own streamed commands, files and ports."""
    access.check_sandbox(who, "use", sandbox)
    require_isolated(sandbox)
    return lender.use(sandbox)


async def execute(lender: LinkLender, who: Principal, sandbox: Sandbox, params: ExecParams) -> ExecResult:
    access.check_sandbox(who, "use", sandbox)
    async with lender.use(sandbox) as link:
        return await link.call("exec", params)


async def delete(trees: Trees, who: Principal, sandbox: Sandbox, *, force: bool) -> Sandbox:
    """Remove it once its work is saved, or at once if `force`. A message to a thread of it rebuilds it."""
    access.check_sandbox(who, "delete", sandbox)

    def request(tx: Tx) -> None:
        lifecycle.lock_trees(tx, sandbox.id)
        lifecycle.request_removal(tx, sandbox.id, "discard" if force else "save")
        lifecycle.in_trees(tx, trees, sandbox.id, lambda tree: evict(tree, sandbox.id, _DELETED))

    if sandbox.state == "removed":  # Only its saved work is left, which a thread may still need.
        if not (force and await trees.store.write(retention.remove_sandbox_if_unused, sandbox.id)):
            raise NotFound("unknown_sandbox", f"sandbox {sandbox.id} has been removed")
        return sandbox
    await trees.store.write(request)
    after = await lifecycle.wait_for_removal(trees.store, sandbox.id)
    if after.state == "failed":
        fix = f"to remove it all the same: sandboxd sandbox delete {sandbox.id} --force"
        raise Conflict(after.reason or "save_failed", f"{after.detail}; {fix}")
    return after


_DELETED = "its sandbox was deleted; the next message rebuilds it from its saved work"
