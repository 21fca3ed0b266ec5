"""Stop and archive, each for a thread and all its descendants."""

from dataclasses import dataclass, field

from sandboxd.rules.event_types import Ending
from sandboxd.rules.trees.best_of import compare_finished
from sandboxd.rules.trees.settling import keep, open_turn, recall, settle
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.rules.trees.tree import Tree


@dataclass
class Halt:
    """The report of a stop: which threads it stopped, and what it cut short."""

    stopped: list[str] = field(default_factory=list)
    discarded: list[str] = field(default_factory=list)
    """Threads whose turn was cut."""
    undelivered: list[str] = field(default_factory=list)
    """Threads whose result their parent has not taken; it stays readable."""


def halt(tree: Tree, top: Thread, status: Ending, reason: str, detail: str | None, by: str | None = None) -> Halt:
    """End all work under `top`. Waiting messages arrive with the restart, or once the limit is raised."""
    members = [member for member in tree.subtree(top) if member.status != "archived"]
    report = Halt(
        discarded=[member.id for member in members if member.active],
        undelivered=sorted(
            {
                message.sender_id
                for member in members
                for message in tree.inbox[member.id]
                if message.kind == "notice" and message.sender_id
            }
        ),
    )
    for member in members:
        member.halted = True
    for member in reversed(members):
        if member.sandbox_id and member.attempt and tree.context.is_ready(member.sandbox_id):
            tree.command(member, "stop")
        recall(tree, member, reason, in_doubt=True)
        if status == "stopped":
            _put_messages_by(tree, member, reason)
        if member.active or (member.turn and not member.done):
            # Between turns, its last answer is not its report: an empty turn says so, and tells its parent.
            if not member.active:
                open_turn(tree, member)
            notice = settle(tree, member, status, reason, detail)
            parent = tree.parent(member)
            if notice and parent and parent.id == by and notice in tree.inbox[parent.id]:
                tree.consume(parent, notice)
        elif status == "stopped" and member.status != "stopped" and (member is top or not member.turn):
            member.status, member.reason, member.detail = "stopped", reason, detail
        else:
            continue
        report.stopped.append(member.id)
        if status == "stopped":
            tree.log(member, {"type": "thread.stopped"})
    return report


def stop(tree: Tree, top: Thread, by: str | None = None) -> Halt:
    """Stop a thread and its descendants.

    `by` is the thread that asked, if one did: it needs no notice of what it stopped itself.
    """
    return halt(tree, top, "stopped", "stopped", None, by)


def evict(tree: Tree, sandbox_id: str, detail: str) -> None:
    """Fail and halt the threads of a deleted sandbox, so that their waiting messages cannot bring it back."""
    for thread in sorted(tree.threads.values(), key=lambda thread: -thread.depth):
        if thread.sandbox_id == sandbox_id and (thread.active or (tree.has_work(thread) and not thread.halted)):
            thread.halted = True
            if thread.status == "running":
                tree.command(thread, "stop")
            recall(tree, thread, "sandbox_lost", in_doubt=True)
            _put_messages_by(tree, thread, "sandbox_lost")
            if not thread.active:
                open_turn(tree, thread)
            settle(tree, thread, "failed", "sandbox_lost", detail)
            compare_finished(tree)  # Now, so that a parent in this sandbox is not woken by it afterwards.


def _put_messages_by(tree: Tree, thread: Thread, cause: str) -> None:
    """Keep a stopped agent's messages for its restart. A shell's are commands, and are dropped."""
    for message in list(tree.inbox[thread.id]):
        if thread.is_agent:
            keep(tree, thread, message, cause)
        elif message.state != "unread":
            tree.abandon(thread, message, cause)


def archive(tree: Tree, top: Thread, by: str | None = None) -> list[Thread]:
    members = [member for member in tree.subtree(top) if member.status != "archived"]
    kept = {member.id: (member.reason, member.detail) for member in members if member.done}
    stop(tree, top, by)
    for member in members:
        for message in list(tree.inbox[member.id]):
            if member.provider != EXTERNAL:
                tree.abandon(member, message, "archived")
        member.reason, member.detail = kept.get(member.id, (member.reason, member.detail))
        member.status, member.holds, member.wake_at, member.key = "archived", {}, None, None
        tree.log(member, {"type": "thread.archived"})
    return members
