"""What a runner's and the gateway's reports about a running turn do to it, failover included."""

from sandboxd.rules.retries import FAILOVER
from sandboxd.rules.trees import checking
from sandboxd.rules.trees.scheduling import dispatch
from sandboxd.rules.trees.settling import recall, settle
from sandboxd.rules.trees.thread import PoolEntry, Thread
from sandboxd.rules.trees.tree import Tree


def is_current(thread: Thread, attempt: int) -> bool:
    return thread.status == "running" and thread.attempt == attempt


def message_moved(tree: Tree, thread: Thread, message_id: str, *, consumed: bool) -> None:
    """Record that the runner has sent a message of this attempt to its harness, or that the harness took it."""
    for message in tree.inbox[thread.id]:
        if message.id == message_id and not message.is_with_server:
            if consumed:
                tree.consume(thread, message)
            elif not thread.is_agent:
                message.state = "sent"
            return


def taken_late(tree: Tree, thread: Thread, message_id: str) -> None:
    """Consume a kept message that the harness took just before its attempt ended, so that it is not sent again."""
    for message in tree.inbox[thread.id]:
        if message.id == message_id and message.state == "kept" and thread.is_agent:
            tree.consume(thread, message)
            return


def attempt_ended(
    tree: Tree,
    thread: Thread,
    ok: bool,
    reason: str | None,
    detail: str | None,
    answer: str | None,
    validated: checking.Validated | None = None,
) -> None:
    """Act on the end of an attempt: fail over, wait for an answer, check the result, or settle the turn."""
    if thread.checking:  # A check that ran ends in `checking.check_ended`.
        thread.verdict = "failed"
        settle(tree, thread, "failed", "check", f"the check could not be run: {detail or reason}")
        return
    if not ok and fail_over(tree, thread, reason, detail):
        return
    recall(tree, thread, reason or "turn_ended")
    answer_waits = any(message.kind == "answer" and message.wakes for message in tree.inbox[thread.id])
    if ok and thread.is_agent and (thread.question is not None or answer_waits):
        # It has not finished, it only gave up waiting: the answer will continue this turn.
        thread.status = "queued"
    elif ok:
        checking.turn_ended(tree, thread, answer, validated or checking.Validated())
    else:
        settle(tree, thread, "failed", reason or "crash", detail, answer or None)


def choose(tree: Tree, user: str, entries: list[PoolEntry]) -> PoolEntry:
    """The first pool entry that is not cooling down after a failure, or else the first."""
    return next((entry for entry in entries if not tree.context.is_cooling(user, entry)), entries[0])


def fail_over(tree: Tree, thread: Thread, reason: str | None, detail: str | None) -> bool:
    """Move the turn to its pool's next entry, if the failure is of a kind that another entry may not have."""
    if reason not in FAILOVER or not thread.pool or thread.checking:  # A check's own model calls may fail.
        return False
    failed = PoolEntry(provider=thread.provider, model=thread.model)
    tree.context.cool(thread.user, failed)
    untried = [entry for entry in thread.pool if entry != failed and entry not in thread.tried]
    if not untried:
        return False
    successor = choose(tree, thread.user, untried)
    thread.tried = [*thread.tried, failed]
    thread.provider, thread.model = successor["provider"], successor["model"]
    for message in list(tree.inbox[thread.id]):
        if message.kind == "handover":
            tree.consume(thread, message)
        elif message.state != "kept":
            message.state = "waiting"
    tree.post(
        thread,
        "handover",
        None,
        {
            "type": "failover",
            "from": name_of(failed),
            "to": name_of(successor),
            "reason": reason,
            "detail": detail,
            "duration": tree.now - (thread.started_at or tree.now),
        },
    )
    tree.command(thread, "stop")
    dispatch(tree, thread)
    return True


def name_of(entry: PoolEntry) -> str:
    return f"{entry['provider']}:{entry['model']}"
