"""Commits a sandbox's changes of state, each in one transaction with what it does to the threads there.

The transitions themselves are in `rules/sandboxes/sandbox_states.py`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from sandboxd.control.trees import Trees
from sandboxd.control.waiting import until
from sandboxd.errors import Problem
from sandboxd.rules.event_types import DevContainerLeftOut, PostedEvent, SandboxProgress, SandboxStep, SetupOutput
from sandboxd.rules.sandboxes import capacity, sandbox_states
from sandboxd.rules.sandboxes.sandbox import Removal, Sandbox
from sandboxd.rules.trees.settling import fail_sandbox, lose_sandbox, lose_volume
from sandboxd.rules.trees.tree import Tree
from sandboxd.store import hub, sandboxes, threads
from sandboxd.store.base import Store, Tx
from sandboxd.store.trees import lock as lock_tree
from sandboxd.store.work import blobs, checkpoints

REMOVAL_SECONDS = 50
LOST = "the sandbox stopped under this turn; its files are kept, and the next message starts it again"


class Superseded(Problem):
    """Another keeper has taken the sandbox over."""


def lock_as_keeper(tx: Tx, kept: Sandbox) -> Sandbox:
    """Lock the sandbox's row, if it still has the keeper that read `kept`."""
    sandbox = sandboxes.get(tx, kept.id, lock=True)
    if sandbox.epoch != kept.epoch:
        raise Superseded("superseded", f"another replica keeps sandbox {kept.id} now")
    return sandbox


def fenced(tx: Tx, kept: Sandbox) -> AbstractContextManager[Sandbox]:
    """Change the sandbox, if it still has the keeper that read `kept`."""
    return sandboxes.changing(tx, lock_as_keeper(tx, kept))


def _roots(tx: Tx, sandbox_id: str) -> list[str]:
    return sorted({thread.root_id for thread in threads.active_in(tx, sandbox_id)})


def lock_trees(tx: Tx, sandbox_id: str) -> None:
    """Lock the trees that have work in a sandbox. Trees are locked first, so this comes before the sandbox's lock."""
    for root_id in _roots(tx, sandbox_id):
        lock_tree(tx, root_id)


def in_trees(tx: Tx, trees: Trees, sandbox_id: str, rule: Callable[[Tree], object] | None = None) -> None:
    """Apply a rule to each tree that has work in the sandbox, and let each go on."""
    for root_id in _roots(tx, sandbox_id):
        with trees.locked(tx, root_id) as tree:
            if rule:
                rule(tree)


def log_to_waiting(
    tx: Tx, trees: Trees, sandbox_id: str, event: SandboxStep | SandboxProgress | SetupOutput | DevContainerLeftOut
) -> None:
    """Show the threads that wait for a sandbox how its start is going."""
    size = len(event["text"]) if event["type"] == "output" else 0
    for waiting in sorted(threads.active_in(tx, sandbox_id), key=lambda thread: thread.root_id):
        with trees.locked(tx, waiting.root_id, [waiting.id]) as tree:
            thread = tree.threads[waiting.id]
            tree.log_reported(thread, event, tree.now, thread.turn, size)


def warn_active(tx: Tx, trees: Trees, sandbox_id: str, warning: PostedEvent) -> None:
    """Tell the threads that work in a sandbox, or wait for it, of something that went wrong there."""

    def post(tree: Tree) -> None:
        for thread in tree.threads.values():
            if thread.sandbox_id == sandbox_id and thread.active:
                tree.post(thread, "warning", None, warning)

    in_trees(tx, trees, sandbox_id, post)


def record_runner(tx: Tx, trees: Trees, kept: Sandbox, boot: str, spool: str) -> Sandbox:
    """Record which runner answered. A new boot has lost the old one's turns, and a new spool is on an empty volume."""
    roots = sorted({thread.root_id for thread in threads.live_in(tx, kept.id)}) if spool != kept.spool else []
    for root_id in roots:
        lock_tree(tx, root_id)
    lock_trees(tx, kept.id)
    with fenced(tx, kept) as sandbox:
        volume_lost = spool != sandbox.spool and sandbox_states.record_new_volume(sandbox, spool)
        restarted = boot != sandbox.boot
        turns_lost = restarted and sandbox_states.record_new_runner(sandbox, boot)
    if turns_lost:
        in_trees(tx, trees, sandbox.id, lambda tree: lose_sandbox(tree, sandbox.id, "sandbox_lost", LOST))
    if restarted:
        sandboxes.drop_commands(tx, sandbox.id)
    for root_id in roots if volume_lost else ():
        with trees.locked(tx, root_id) as tree:
            if checkpoints.can_rebuild(tx, sandbox):
                lose_volume(tree, sandbox.id, "its last checkpoint")
            else:
                lose_volume(tree, sandbox.id, "its last save" if sandbox.saved else "the beginning")
    return sandbox


def apply(tx: Tx, kept: Sandbox, transition: Callable[[Sandbox], None]) -> None:
    """Commit a keeper's transition that concerns no thread."""
    with fenced(tx, kept) as sandbox:
        transition(sandbox)


def become_ready(tx: Tx, trees: Trees, prepared: Sandbox) -> None:
    lock_trees(tx, prepared.id)
    with fenced(tx, prepared) as sandbox:
        if not sandbox_states.become_ready(sandbox, prepared.user):
            return
        blobs.remove(tx, sandbox.carry, sandbox.saved_homes)
        sandbox.carry = sandbox.saved_homes = None
    in_trees(tx, trees, sandbox.id)


def wait_in_line(tx: Tx, trees: Trees, sandbox_id: str, why: str) -> None:
    lock_trees(tx, sandbox_id)
    with sandboxes.changing(tx, sandbox_id) as sandbox:
        told = sandbox.detail
        sandbox_states.wait_for_room(sandbox, why)
    if sandbox.detail != told:
        in_trees(tx, trees, sandbox_id)


def lose(tx: Tx, trees: Trees, kept: Sandbox, reason: str, detail: str) -> None:
    """Fail the turns of a sandbox whose container has died, and put it to sleep."""
    lock_trees(tx, kept.id)
    apply(tx, kept, sandbox_states.start_sleeping)
    sandboxes.drop_commands(tx, kept.id)
    in_trees(tx, trees, kept.id, lambda tree: lose_sandbox(tree, kept.id, reason, detail))


def fail(tx: Tx, trees: Trees, kept: Sandbox, reason: str, detail: str, *, ended: bool) -> None:
    """Give up starting or saving a sandbox. If `ended`, nothing runs in it any more."""
    lock_trees(tx, kept.id)
    with fenced(tx, kept) as sandbox:
        sandbox_states.fail(sandbox, reason, detail, has_threads=bool(threads.live_in(tx, kept.id)))
    in_trees(tx, trees, kept.id, lambda tree: fail_sandbox(tree, kept.id, reason, detail))
    if ended:
        sandboxes.drop_commands(tx, kept.id)


def start_sleeping(tx: Tx, kept: Sandbox) -> bool:
    """Put an idle sandbox to sleep, unless work has come for it since its keeper looked."""
    with fenced(tx, kept) as sandbox:
        working = capacity.keeps_awake(threads.active_in(tx, kept.id)) or sandboxes.waiting_commands(tx, kept.id)
        if working or sandbox.user != kept.user:
            return False
        sandbox_states.start_sleeping(sandbox)
        return True


def fall_asleep(tx: Tx, trees: Trees, kept: Sandbox) -> None:
    _end_container(tx, trees, kept, sandbox_states.fall_asleep)


def finish_removal(tx: Tx, trees: Trees, kept: Sandbox) -> None:
    _end_container(tx, trees, kept, sandbox_states.finish_removal)
    if kept.removal == "discard" and not kept.released:
        checkpoints.remove_pieces(tx, kept.id)


def _end_container(tx: Tx, trees: Trees, kept: Sandbox, transition: Callable[[Sandbox], None]) -> None:
    lock_trees(tx, kept.id)
    apply(tx, kept, transition)
    sandboxes.drop_commands(tx, kept.id)  # Its processes are gone, which is all that a stop waits for.
    in_trees(tx, trees, kept.id)


def request_removal(tx: Tx, sandbox_id: str, how: Removal) -> None:
    with sandboxes.changing(tx, sandbox_id) as sandbox:
        sandbox_states.request_removal(sandbox, how)


def discard_spare(tx: Tx, sandbox_id: str) -> Sandbox | None:
    """Ask for a spare's removal, and return it, unless a user has claimed it meanwhile."""
    with sandboxes.changing(tx, sandbox_id) as spare:
        if spare.user is not None:
            return None
        sandbox_states.request_removal(spare, "discard")
        return spare


def remove_if_unused(tx: Tx, sandbox_id: str) -> bool:
    """Ask for the removal of a sandbox whose last thread has been archived."""
    with sandboxes.changing(tx, sandbox_id) as sandbox:
        if sandbox.standalone or sandbox.kind == "host" or threads.live_in(tx, sandbox_id):
            return False
        sandbox_states.request_removal(sandbox, "save")
        return True


def record_saved(tx: Tx, kept: Sandbox, work: str, homes: str | None) -> None:
    with fenced(tx, kept) as sandbox:
        blobs.remove(tx, sandbox.saved, sandbox.saved_homes)
        for blob_id in filter(None, (work, homes)):
            blobs.keep(tx, blob_id, sandbox.user)
        sandbox_states.record_saved(sandbox, work, homes)
        checkpoints.supersede(tx, sandbox.id)


async def wait_for_removal(store: Store, sandbox_id: str) -> Sandbox:
    """Wait until the sandbox's removal has ended, either way, or a while has passed."""
    topics = [hub.sandbox(sandbox_id)]
    return await until(
        store, topics, lambda tx: sandboxes.get(tx, sandbox_id), lambda s: not s.removal, REMOVAL_SECONDS
    )
