"""What happens next in a tree. `advance` runs after every change, and decides from the state alone."""

from typing import Literal

from sandboxd.rules.event_types import ChildTurn
from sandboxd.rules.trees import best_of, budgets
from sandboxd.rules.trees.messages import ASKING, is_held
from sandboxd.rules.trees.settling import open_turn
from sandboxd.rules.trees.thread import Message, Thread
from sandboxd.rules.trees.tree import Tree

FOR_ANSWER = "it is waiting for the answer to its question"
NO_ROOM_TO_ANSWER = "its parent cannot wake to answer"


def advance(tree: Tree) -> None:
    """Open and start the turns that can run, steer running ones, check bounds, and set each thread's timer."""
    threads = [thread for thread in tree.threads.values() if thread.status != "archived"]
    for thread in threads:
        thread.holds = {waiter: until for waiter, until in thread.holds.items() if until > tree.now}
        if must_stop_asking(thread) and (ASKING not in thread.holds or thread.question is None):
            thread.waiting = None
    # A bound that ends one turn sends a notice, which can open another.
    while True:
        settled = len(tree.turns)
        best_of.compare_finished(tree)
        for thread in threads:
            if not thread.active and not thread.halted and any(m.wakes for m in deliverable(tree, thread)):
                open_turn(tree, thread)
        _mark_done(tree)
        for thread in threads:
            budgets.check_bounds(tree, thread)
        _admit(tree, threads)
        if len(tree.turns) == settled:
            break
    for thread in threads:
        if thread.status == "running" and thread.is_agent and not thread.checking:
            for message in deliverable(tree, thread):
                _hand_over(tree, thread, "steer", [message])
        if thread.done and not thread.halted and thread.deadline is not None:
            thread.deadline = None
            thread.warned = [limit for limit in thread.warned if limit != "timeout"]
        moments = [*thread.holds.values(), None if thread.done else budgets.next_check(thread)]
        thread.wake_at = min((moment for moment in moments if moment is not None), default=None)


def must_stop_asking(thread: Thread) -> bool:
    """Whether the thread must end its turn, since its sandbox holds the room that its parent needs to answer."""
    return (thread.waiting or "").startswith(NO_ROOM_TO_ANSWER)


def deliverable(tree: Tree, thread: Thread) -> list[Message]:
    return [message for message in tree.pending(thread) if not is_held(tree, thread, message)]


def _mark_done(tree: Tree) -> None:
    busy: set[str] = set()
    for thread in sorted(tree.threads.values(), key=lambda thread: -thread.depth):
        if thread.active or (not thread.halted and tree.has_work(thread)):
            busy.add(thread.id)
        if thread.id in busy and thread.parent_id and not thread.side:
            busy.add(thread.parent_id)
        thread.done = thread.id not in busy and thread.status != "idle"


def _leading(tree: Tree) -> set[str]:
    """The threads with active descendants. They take no slot, so that waiting for a child cannot deadlock."""
    return {
        ancestor.id
        for thread in tree.threads.values()
        if thread.active and not thread.side
        for ancestor in tree.lineage(thread)
        if ancestor is not thread
    }


def has_free_slot(tree: Tree, parent: Thread | None) -> bool:
    """Whether a new child of `parent` could run at once."""
    leading = _leading(tree) | {member.id for member in (tree.lineage(parent) if parent else ())}
    wanting = (thread for thread in tree.threads.values() if thread.active and thread.waiting != FOR_ANSWER)
    return sum(thread.id not in leading for thread in wanting) < tree.limits.running


def _admit(tree: Tree, threads: list[Thread]) -> None:
    """Start queued turns, deepest first and then oldest, so that work which others wait for ends before more begins.

    A sandbox is woken only for a turn that will have a slot. That slot is not kept from a turn that can start at once,
    since the sandbox may wait in line for long.
    """
    leading = _leading(tree)
    running, waking = sum(thread.status == "running" and thread.id not in leading for thread in threads), 0
    for thread in sorted((t for t in threads if t.status == "queued"), key=lambda t: (-t.depth, t.turn_at)):
        if thread.status != "queued":
            continue
        if gauge := budgets.spent(tree, thread):
            budgets.enforce(tree, gauge)
            continue
        assert thread.sandbox_id
        takes_slot = thread.id not in leading
        if not tree.has_work(thread):
            why: str | None = FOR_ANSWER
        elif takes_slot and (
            running >= tree.limits.running
            or (running + waking >= tree.limits.running and not tree.context.is_ready(thread.sandbox_id))
        ):
            why = f"{tree.limits.running} threads of its tree are running (limits.running)"
        else:
            why = tree.context.wake(thread.sandbox_id)
            waking += takes_slot and not tree.context.is_ready(thread.sandbox_id)
        if why is None:
            dispatch(tree, thread)
            running += takes_slot
        else:
            show_waiting(tree, thread, why)


def show_waiting_in_sandbox(tree: Tree, sandbox_id: str, why: str | None) -> None:
    """Show why the turns that run in a sandbox are stalled, or with None that they no longer are."""
    for thread in tree.threads.values():
        if thread.sandbox_id == sandbox_id and thread.status == "running":
            show_waiting(tree, thread, why)


def show_waiting(tree: Tree, thread: Thread, why: str | None) -> None:
    """Show why a turn waits, and log each new reason."""
    if why and why != thread.waiting:
        tree.log(thread, {"type": "turn.waiting", "why": why})
    thread.waiting = why


def dispatch(tree: Tree, thread: Thread) -> None:
    """Give the runner one attempt at the thread's open turn."""
    if thread.started_at is None:
        tree.log(thread, {"type": "turn.started", "provider": thread.provider, "model": thread.model})
    messages = deliverable(tree, thread) or tree.pending(thread)
    if not thread.is_agent:
        messages = messages[:1]
    thread.status, thread.waiting, thread.started_at = "running", None, tree.now
    thread.attempt += 1
    _hand_over(tree, thread, "turn", messages)


def _hand_over(tree: Tree, thread: Thread, op: Literal["turn", "steer"], messages: list[Message]) -> None:
    kept = [message.seq for message in messages if message.state == "kept"]
    for message in messages:
        message.state = "opening" if op == "turn" else "steering"
        cause = ChildTurn(thread_id=message.sender_id or "", turn=message.sender_turn or 0)
        if message.kind in ("notice", "comparison", "question") and cause not in thread.causes:
            thread.causes = [*thread.causes, cause]
    seqs = [message.seq for message in sorted(messages, key=lambda message: message.kind != "handover")]
    tree.command(thread, op, {"turn": thread.turn, "attempt": thread.attempt, "messages": seqs, "kept": kept})
