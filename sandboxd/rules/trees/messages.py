"""What people and threads say to a thread, and the waits that hold a message back."""

import json
from collections.abc import Sequence

from sandboxd.errors import Conflict, Invalid, TooMany
from sandboxd.rules.event_types import Attachment, ChildAsked, MessageAccepted
from sandboxd.rules.trees import budgets, prompts
from sandboxd.rules.trees.settling import withdraw_question
from sandboxd.rules.trees.thread import EXTERNAL, Message, Thread
from sandboxd.rules.trees.tree import Tree

ASKING = "ask"
"""The hold of a thread that waits in `thread ask`. Every other hold is its parent's wait on it."""
EXPECTED = "expected"
"""The hold of a parent that has said that it is about to wait."""
HOLD_SECONDS = 20.0
"""A hold lapses unless its wait renews it, so a crashed server holds nothing for long."""
_SHORT_BYTES = 4096


def tell(
    tree: Tree,
    thread: Thread,
    text: str,
    sender: Thread | None,
    attachments: Sequence[Attachment] = (),
    *,
    now: bool = False,
) -> Message:
    """Accept a message from `sender`, or from a person. It answers the thread's question, if one is open."""
    if sender is None:
        budgets.renew(tree, thread)
    elif sender.halted:
        raise Conflict("stopped", f"thread {sender.id} is stopped, and can send nothing")
    if gauge := budgets.spent(tree, thread):
        raise gauge.refusal()
    if thread.halted and sender and sender not in tree.lineage(thread):
        raise Conflict("stopped", f"thread {thread.id} is stopped; only a person or an ancestor can restart it")
    _check_room(tree, thread, text)
    if thread.halted:
        _restart(tree, thread)
    if thread.provider == EXTERNAL:
        thread.status, thread.reason = "idle", None
    answers = thread.question is not None
    if answers:
        withdraw_question(tree, thread)
        tree.log(thread, {"type": "answered", "text": text})
    event: MessageAccepted = {
        "type": "message",
        "text": text,
        "sender": "thread" if sender else "person",
        "sender_id": sender.id if sender else None,
    }
    if answers:
        answer = tree.post(thread, "answer", sender, event)
        if not attachments:
            return answer
        # `thread ask` prints only the answer's text, so its files follow by themselves.
        event["text"] = "Files for the answer." if thread.is_agent else ":"
    elif now:
        event["now"] = True
    if attachments:
        event["attachments"] = list(attachments)
    return tree.post(thread, "message", sender, event)


def tell_as_system(tree: Tree, thread: Thread, text: str) -> None:
    """Send sandboxd's own message, which no limit refuses."""
    tree.post(thread, "message", None, {"type": "message", "text": text, "sender": "system", "sender_id": None})


def _check_room(tree: Tree, thread: Thread, text: str) -> None:
    """Refuse what could not be delivered: all that waits for an agent becomes one prompt, and has the limit of one.

    A short message can always restart a thread whose inbox is full.
    """
    size = len(json.dumps(text))
    if size <= _SHORT_BYTES and thread.provider != EXTERNAL and (thread.halted or thread.done):
        return
    if max(len(tree.inbox[thread.id]), thread.unread) >= tree.limits.waiting_messages:
        raise TooMany("too_many_messages", f"{tree.limits.waiting_messages} messages already wait for {thread.id}")
    adds_up = thread.is_agent and size > _SHORT_BYTES and any(m.kind == "message" for m in tree.inbox[thread.id])
    if adds_up and tree.context.waiting_bytes(thread) + size > tree.limits.message:
        raise TooMany(
            "too_many_messages",
            f"the message was not accepted: over {tree.limits.message} bytes would wait for {thread.id} "
            "(limits.message); send it once the thread has read the others, or put it in a file and name that",
        )


def reopen(tree: Tree, root: Thread) -> None:
    """Lift the halt of an external root that is asked for again. It keeps its children and its unread notices."""
    if root.halted:
        budgets.renew(tree, root)
        _restart(tree, root)
        root.status, root.reason, root.detail = "idle", None, None


def _restart(tree: Tree, thread: Thread) -> None:
    """Lift a halt, also from the descendants that had ended by themselves. Those that it cut short stay halted."""
    thread.halted = False
    for member in tree.subtree(thread)[1:]:
        cut_short = member.status == "stopped" or member.reason in ("budget", "timeout", "sandbox_lost")
        if member.status != "archived" and not cut_short and not tree.has_work(member):
            member.halted = False


def ask(tree: Tree, thread: Thread, text: str) -> None:
    if thread.status != "running":
        raise Conflict("not_running", f"thread {thread.id} can ask only during a turn")
    if thread.question not in (None, text):
        raise Conflict("already_asking", f"thread {thread.id} is still waiting for the answer to: {thread.question}")
    hold(tree, thread, ASKING, HOLD_SECONDS)
    if thread.question is None:
        thread.question = text
        tree.log(thread, {"type": "asked", "text": text})
        if (parent := tree.parent(thread)) and not thread.side:
            words = prompts.question(thread, text)
            asked: ChildAsked = {"type": "question", "child_id": thread.id, "question": text, "text": words}
            tree.post(parent, "question", thread, asked)


def hold(tree: Tree, thread: Thread, waiter: str, seconds: float) -> None:
    """Set a wait's lease on `thread`; 0 seconds ends it."""
    holds = {name: until for name, until in thread.holds.items() if name != EXPECTED or waiter == ASKING}
    thread.holds = {**holds, waiter: tree.now + seconds}


def is_held(tree: Tree, thread: Thread, message: Message) -> bool:
    if message.kind == "answer":
        return ASKING in thread.holds and thread.status == "running"
    child = tree.threads.get(message.sender_id or "")
    if child is None or message.kind not in ("notice", "comparison", "question"):
        return False
    senders = [child]
    if message.kind == "comparison":
        senders = [each for each in tree.children[thread.id] if each.best_of == child.best_of]
    return any(waiter != ASKING for sender in senders for waiter in sender.holds)


def take_result(tree: Tree, child: Thread, turn: int) -> None:
    """Consume a child's notices and questions up to `turn`, which its parent has read and need not wake for."""
    child.holds = {waiter: until for waiter, until in child.holds.items() if waiter == ASKING}
    parent = tree.parent(child)
    # A turn that ended before its children is not checked, so their notices must start the one that is.
    if parent and _can_take(parent) and not (parent.is_checked and parent.is_agent and not parent.active):
        for message in list(tree.inbox[parent.id]):
            from_child = message.sender_id == child.id and message.kind in ("notice", "question")
            if from_child and message.is_with_server and (message.sender_turn or 0) <= turn:
                tree.consume(parent, message)


def take(tree: Tree, thread: Thread, ids: list[str]) -> None:
    """Consume messages that the thread has read by itself, as an external one or one in `thread ask` does."""
    for message in list(tree.inbox[thread.id]):
        answer = (message.state, message.kind) == ("waiting", "answer") and _can_take(thread)
        if message.id in ids and (message.state == "unread" or answer):
            tree.consume(thread, message)


def _can_take(thread: Thread) -> bool:
    """Whether the thread may consume a message by reading it.

    A queued turn keeps its messages, whatever a background job has read: without one it could never start.
    """
    return not (thread.is_agent and thread.status == "queued")


def raise_limits(tree: Tree, thread: Thread, budget_usd: float | None, timeout: float | None) -> None:
    """Give the thread a new budget or timeout, and restart the work that the old one ended."""
    if budget_usd is not None:
        if budget_usd <= thread.tree_cost_usd:
            raise Invalid("budget", f"thread {thread.id} has already spent ${thread.tree_cost_usd:.2f}; name more")
        thread.budget_usd = budget_usd
    if timeout is not None:
        thread.timeout, thread.deadline = timeout, tree.now + timeout
    thread.warned = []
    budgets.renew(tree, thread)
    if gauge := budgets.spent(tree, thread):
        raise gauge.refusal()
    text = "[sandboxd] A person has raised the limit that cut your work short. Go on from where you were."
    for member in tree.subtree(thread):
        if member.halted and member.status == "failed" and member.reason in ("budget", "timeout"):
            if member is not thread and budgets.spent(tree, member):
                continue
            member.halted = False
            if member.is_agent:
                tell_as_system(tree, member, text)
        elif member.halted and member.status in ("completed", "idle") and not thread.halted:
            member.halted = False
