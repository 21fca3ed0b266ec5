"""A sandbox's changes of state, each one transaction with what it does to the threads there.

pending -> starting -> ready -> sleeping -> asleep, and round again; or failed; or removed.
"""

from collections.abc import Callable
from typing import Any, Literal

from sandboxd.control.plane import Plane
from sandboxd.control.watching import until
from sandboxd.errors import Problem
from sandboxd.model.sandbox import Sandbox
from sandboxd.model.settling import fail_sandbox, lose_sandbox, lose_volume
from sandboxd.model.tree import Tree
from sandboxd.store import blobs, hub, sandboxes, threads, trees
from sandboxd.store.base import Tx

REMOVAL_SECONDS = 50
LOST = "the sandbox stopped under this turn; its files are kept, and the next message starts it again"


class Superseded(Problem):
    """Another keeper has taken the sandbox over."""


def fenced(tx: Tx, kept: Sandbox) -> Sandbox:
    """The sandbox's locked row, if it still has the keeper that read `kept`."""
    sandbox = sandboxes.get(tx, kept.id, lock=True)
    if sandbox.epoch != kept.epoch:
        raise Superseded("superseded", f"another replica keeps sandbox {kept.id} now")
    return sandbox


def _roots(tx: Tx, sandbox_id: str) -> list[str]:
    return sorted({root_id for _, root_id, _ in threads.active_in(tx, sandbox_id)})


def lock_trees(tx: Tx, sandbox_id: str) -> None:
    """Locks are taken trees first, so this comes before the sandbox's own."""
    for root_id in _roots(tx, sandbox_id):
        trees.lock(tx, root_id)


def in_trees(tx: Tx, plane: Plane, sandbox_id: str, rule: Callable[[Tree], object] | None = None) -> None:
    """Apply a rule to each tree that has work in the sandbox, and let each go on."""
    for root_id in _roots(tx, sandbox_id):
        with plane.tree(tx, root_id) as tree:
            if rule:
                rule(tree)


def _locked(tx: Tx, kept: Sandbox) -> Sandbox:
    lock_trees(tx, kept.id)
    return fenced(tx, kept)


def log_to_waiting(tx: Tx, plane: Plane, sandbox_id: str, type: str, **fields: Any) -> None:
    """Show the threads that wait for a sandbox how its start is going."""
    for thread_id, root_id, _ in sorted(threads.active_in(tx, sandbox_id), key=lambda row: row[1]):
        with plane.tree(tx, root_id, [thread_id]) as tree:
            thread = tree.threads[thread_id]
            tree.log_reported(thread, type, tree.now, thread.turn, fields, len(fields.get("text", "")))


def greet(tx: Tx, plane: Plane, kept: Sandbox, boot: str, spool: str) -> Sandbox:
    """A runner has answered. A new boot has lost the old one's turns, and a new spool is on an empty volume."""
    roots = sorted({thread.root_id for thread in threads.live_in(tx, kept.id)}) if spool != kept.spool else []
    for root_id in roots:
        trees.lock(tx, root_id)
    sandbox = _locked(tx, kept)
    held_work = sandbox.kind == "cloud" and sandbox.prepared and sandbox.used and not sandbox.released
    emptied, saved = held_work and spool != sandbox.spool, sandbox.saved is not None
    if spool != sandbox.spool:
        sandboxes.update(tx, sandbox, spool=spool, acked=0, prepared=False)
    if boot != sandbox.boot:
        if sandbox.state == "ready":
            sandboxes.update(tx, sandbox, state="starting")
            in_trees(tx, plane, sandbox.id, lambda tree: lose_sandbox(tree, sandbox.id, "sandbox_lost", LOST))
        sandboxes.update(tx, sandbox, boot=boot)
        sandboxes.drop_commands(tx, sandbox.id)
    if emptied:
        sandboxes.update(tx, sandbox, released=saved)  # Or a removal would save the empty volume over the last save.
        for root_id in roots:
            with plane.tree(tx, root_id) as tree:
                lose_volume(tree, sandbox.id, saved=saved)
    return sandbox


def set_touched(tx: Tx, kept: Sandbox, touched: bool) -> None:
    """Untrusted code is about to go onto its volume, or that volume has been removed."""
    sandboxes.update(tx, fenced(tx, kept), touched=touched)


def become_ready(tx: Tx, plane: Plane, prepared: Sandbox) -> None:
    sandbox = _locked(tx, prepared)
    if sandbox.state != "starting" or sandbox.user != prepared.user:
        return  # It was a spare, and has been claimed meanwhile: it is prepared again, for its user.
    if sandbox.removal:
        return  # Preparing may have been cut short, and half a workspace must never be saved over the whole one.
    blobs.remove(tx, sandbox.carry, sandbox.saved_homes)
    done = {"prepared": True, "used": sandbox.user is not None, "released": False, "carry": None, "saved_homes": None}
    sandboxes.update(tx, sandbox, state="ready", touched=sandbox.user is not None, **done)
    in_trees(tx, plane, sandbox.id)


def wait_in_line(tx: Tx, plane: Plane, sandbox_id: str, why: str) -> None:
    lock_trees(tx, sandbox_id)
    sandbox = sandboxes.get(tx, sandbox_id, lock=True)
    if sandbox.state in ("pending", "starting") and sandbox.detail != why:
        sandboxes.update(tx, sandbox, reason="capacity", detail=why)
        in_trees(tx, plane, sandbox_id)


def lose(tx: Tx, plane: Plane, kept: Sandbox, reason: str, detail: str) -> None:
    sandbox = _locked(tx, kept)
    sandboxes.update(tx, sandbox, state="sleeping")
    sandboxes.drop_commands(tx, sandbox.id)
    in_trees(tx, plane, sandbox.id, lambda tree: lose_sandbox(tree, sandbox.id, reason, detail))


def fail(tx: Tx, plane: Plane, kept: Sandbox, reason: str, detail: str, *, ended: bool) -> None:
    """It cannot start, or cannot be saved. Its volume stays if it may hold work. If `ended`, nothing runs in it."""
    sandbox = _locked(tx, kept)
    abandoned = not sandbox.used and not threads.live_in(tx, sandbox.id)
    state = "removed" if abandoned else "failed"
    sandboxes.update(tx, sandbox, state=state, reason=reason, detail=detail, removal=None, owner=None)
    in_trees(tx, plane, sandbox.id, lambda tree: fail_sandbox(tree, sandbox.id, reason, detail))
    if ended:
        sandboxes.drop_commands(tx, sandbox.id)


def start_sleeping(tx: Tx, kept: Sandbox) -> bool:
    sandbox = fenced(tx, kept)
    if sandbox.user != kept.user or threads.active_in(tx, kept.id) or sandboxes.waiting_commands(tx, kept.id):
        return False
    sandboxes.update(tx, sandbox, state="sleeping")
    return True


def fall_asleep(tx: Tx, plane: Plane, kept: Sandbox) -> None:
    sandbox = _locked(tx, kept)
    sandboxes.update(tx, sandbox, state="pending" if sandbox.removal else "asleep", owner=None)
    sandboxes.drop_commands(tx, sandbox.id)  # Its processes are gone, which is all that a stop waits for.
    if sandbox.user is None:
        request_removal(tx, sandbox, "discard")
    in_trees(tx, plane, sandbox.id)


def request_removal(tx: Tx, sandbox: Sandbox, how: Literal["save", "discard", "release"]) -> None:
    """`sandbox` is locked. One that is down goes back in line, since only its keeper can save or remove it."""
    down = {"state": "pending"} if sandbox.state in ("asleep", "failed") else {}
    if sandbox.state != "removed":
        sandboxes.update(tx, sandbox, removal=how, **down)


def remove_if_unused(tx: Tx, sandbox_id: str) -> bool:
    sandbox = sandboxes.get(tx, sandbox_id, lock=True)
    if sandbox.standalone or sandbox.kind == "host" or threads.live_in(tx, sandbox_id):
        return False
    request_removal(tx, sandbox, "save")
    return True


def record_saved(tx: Tx, kept: Sandbox, work: str, homes: str | None) -> None:
    sandbox = fenced(tx, kept)
    blobs.remove(tx, sandbox.saved, sandbox.saved_homes)
    for blob_id in filter(None, (work, homes)):
        blobs.keep(tx, blob_id, sandbox.user)
    sandboxes.update(tx, sandbox, saved=work, saved_homes=homes, released=True)


def finish_removal(tx: Tx, plane: Plane, kept: Sandbox) -> None:
    sandbox = _locked(tx, kept)
    state = "asleep" if sandbox.removal == "release" else "removed"
    sandboxes.update(tx, sandbox, state=state, removal=None, owner=None, prepared=False, released=True, touched=False)
    sandboxes.drop_commands(tx, sandbox.id)
    in_trees(tx, plane, sandbox.id)


async def removed(plane: Plane, sandbox_id: str) -> Sandbox:
    """The sandbox once its removal has ended, either way, or as it stands after a while."""
    topics = [hub.sandbox(sandbox_id)]
    return await until(
        plane, topics, lambda tx: sandboxes.get(tx, sandbox_id), lambda s: not s.removal, REMOVAL_SECONDS
    )
