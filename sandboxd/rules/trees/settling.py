"""How turns open and end. Every ending passes through `settle`, which is why each has exactly one notice.

The candidates of a best-of share theirs: see `best_of.py`.
"""

from typing import Literal

from sandboxd.rules.event_types import Ending, Notice, TurnSettled
from sandboxd.rules.trees import prompts
from sandboxd.rules.trees.thread import Message, Thread, Turn
from sandboxd.rules.trees.tree import Tree


def open_turn(tree: Tree, thread: Thread) -> None:
    thread.turn += 1
    thread.status, thread.reason, thread.detail = "queued", None, None
    thread.turn_at, thread.started_at = tree.now, None
    thread.tried, thread.causes = [], []
    thread.repairs_used, thread.verdict = 0, None
    thread.turn_seq = tree.log(thread, {"type": "turn.queued"})
    for member in tree.lineage(thread):
        member.turns_taken += 1
        if member.timeout and member.deadline is None:
            member.deadline = tree.now + member.timeout


def recall(tree: Tree, thread: Thread, cause: str, *, in_doubt: bool = False) -> None:
    """Take back the messages that the runner had, and that its harness had not taken when the attempt ended.

    A steer that only missed its turn starts the next. The rest are kept. With `in_doubt` the runner's last reports may
    be missing: a model may then hear something twice, but a shell's script is never run again.
    """
    for message in list(tree.inbox[thread.id]):
        if message.state not in ("opening", "steering", "sent"):
            continue
        asker = tree.threads.get(message.sender_id or "")
        if not thread.is_agent:
            tree.abandon(thread, message, "in_doubt" if in_doubt or message.state == "sent" else cause)
        elif message.kind == "question" and (asker is None or asker.question is None):
            tree.consume(thread, message)
        elif cause == "too_large":  # No later turn could carry it either.
            tree.abandon(thread, message, cause)
        elif message.state == "steering" and not in_doubt:
            message.state = "waiting"
        else:
            keep(tree, thread, message, cause)


def keep(tree: Tree, thread: Thread, message: Message, cause: str) -> None:
    """Keep a message for the thread's next turn. It starts none, or a failure could repeat for ever."""
    if message.state != "kept":
        message.state = "kept"
        tree.log(thread, {"type": "message.kept", "message_id": message.id, "cause": cause})


def settle(
    tree: Tree,
    thread: Thread,
    status: Ending,
    reason: str | None = None,
    detail: str | None = None,
    answer: str | None = None,
) -> Message | None:
    """End the thread's open turn, and return its parent's notice."""
    thread.status, thread.reason, thread.detail, thread.waiting = status, reason, detail, None
    if thread.checking:
        answer, thread.checking, thread.held_answer = thread.held_answer, False, None
    withdraw_question(tree, thread)
    if not thread.is_agent:
        for message in [message for message in tree.inbox[thread.id] if message.kind == "answer"]:
            tree.abandon(thread, message, "turn_ended")
    settled: TurnSettled = {
        "type": "turn.settled",
        "status": status,
        "reason": reason,
        "detail": detail,
        "duration": tree.now - thread.turn_at,
        "cause": thread.causes,
    }
    seq = tree.log(thread, settled)
    tree.turns.append(
        Turn(
            thread_id=thread.id,
            number=thread.turn,
            status=status,
            reason=reason,
            detail=detail,
            provider=thread.provider,
            model=thread.model,
            first_seq=thread.turn_seq,
            last_seq=seq,
            queued_at=thread.turn_at,
            settled_at=tree.now,
            answer=answer,
        )
    )
    parent = tree.parent(thread)
    if parent is None or thread.side or (thread.best_of and not thread.compared):
        return None
    if answer is None:
        answer = tree.context.output(thread, prompts.NOTICE_CHARACTERS + 1)
    still_active = 0 if thread.halted else len(tree.active_descendants(thread))
    notice: Notice = {
        "type": "notice",
        "child_id": thread.id,
        "child_turn": thread.turn,
        "title": thread.title,
        "status": status,
        "reason": reason,
        "active_descendants": still_active,
        "answer": answer[: prompts.NOTICE_CHARACTERS],
        "text": prompts.notice(thread, answer, still_active),
    }
    if thread.is_checked:
        notice["verdict"] = thread.verdict
    return tree.post(parent, "notice", thread, notice)


def withdraw_question(tree: Tree, thread: Thread) -> None:
    """Close the thread's question, so that its parent is not asked what needs no answer any more."""
    parent = tree.parent(thread)
    if thread.question is not None and parent:
        for message in list(tree.inbox[parent.id]):
            if message.kind == "question" and message.sender_id == thread.id and message.is_with_server:
                tree.consume(parent, message)
    thread.question = None


def lose_sandbox(tree: Tree, sandbox_id: str, reason: str, detail: str) -> None:
    """Fail the running turns of a sandbox whose runner is gone or given up."""
    for thread in tree.threads.values():
        if thread.sandbox_id == sandbox_id and thread.status == "running":
            tree.command(thread, "stop")  # If it was only out of reach, it must not carry on unseen.
            recall(tree, thread, reason, in_doubt=True)
            settle(tree, thread, "failed", reason, detail)


def lose_volume(
    tree: Tree, sandbox_id: str, start: Literal["its last checkpoint", "its last save", "the beginning"]
) -> None:
    """Warn each thread of a sandbox that its volume is gone. An agent also hears it with its next prompt."""
    message = f"the sandbox's volume is gone, so it starts again from {start}; later files and conversations are lost"
    for thread in tree.threads.values():
        if thread.sandbox_id == sandbox_id:
            tree.post(thread, "warning", None, {"type": "sandbox.rebuilt", "message": message})


def fail_sandbox(tree: Tree, sandbox_id: str, reason: str, detail: str) -> None:
    """Fail the running and queued turns of a sandbox that cannot start. Their messages are kept."""
    lose_sandbox(tree, sandbox_id, reason, detail)
    deepest_first = sorted(tree.threads.values(), key=lambda thread: -thread.depth)
    for thread in deepest_first:
        if thread.sandbox_id == sandbox_id and thread.status == "queued":
            fail_queued(tree, thread, reason, detail)


def fail_queued(tree: Tree, thread: Thread, reason: str, detail: str) -> None:
    """Fail a turn that never started. Its messages are kept for the next one."""
    for message in tree.pending(thread):
        keep(tree, thread, message, reason)
    settle(tree, thread, "failed", reason, detail)
