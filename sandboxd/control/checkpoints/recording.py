"""Tells a runner how to take checkpoints, and records those that it reports."""

from dataclasses import replace

from sandboxd.config.limits import LimitsConfig
from sandboxd.rules import search_terms
from sandboxd.rules.event_types import CheckpointTaken, FilesChanged, RewindDone, ThreadRewound
from sandboxd.rules.link_messages import CheckpointRules
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import search
from sandboxd.store.trees import StoredTree
from sandboxd.store.work import checkpoints
from sandboxd.store.work.checkpoints import AFTER_REWIND, BEFORE_REWIND, Checkpoint


def rules_for(limits: LimitsConfig, sandbox: Sandbox, thread: Thread | None = None) -> CheckpointRules:
    source = sandbox.source
    return {
        "bases": [commit for commit in (source.trunk, source.commit) if commit] if source else [],
        "start": source.commit if source else None,
        "upstream": source.branch if source else None,
        "limit": limits.checkpoint,
        "measure": bool(thread and thread.best_of and not thread.compared),
    }


def taken(tree: StoredTree, thread: Thread, turn: int, event: CheckpointTaken) -> None:
    """Record a turn's checkpoint. A further attempt at the turn keeps what the first one started from."""
    if turn < 1 or thread.sandbox_id is None:
        return
    if change := event.get("change"):
        thread.change = [change["files"], change["added"], change["removed"]]
    start, files, said = event["start"], event["files"], event["conversation"]
    new = Checkpoint(
        thread.id, turn, thread.sandbox_id, tree.now, thread.provider, start, files, said, event["beside"][:100]
    )
    if earlier := checkpoints.find(tree.tx, thread.id, turn):
        new = replace(new, start=earlier.start, beside=sorted({*earlier.beside, *new.beside})[:100])
    elif turn == 1:
        began = min(thread.started_at or thread.turn_at, tree.now)
        opening = replace(new, turn=0, at=began, files=start, conversation=event["opening"], beside=[])
        checkpoints.put(tree.tx, opening, replacing=False)
    checkpoints.put(tree.tx, new, replacing=earlier is not None)


def changed(tree: StoredTree, thread: Thread, event: FilesChanged) -> None:
    """Have `thread list --file` find the thread by these paths."""
    known = search.document(tree.tx, thread.id, lock=True).terms
    if (terms := search_terms.extended(known, [], [], event["paths"])) != known:
        search.set_terms(tree.tx, thread.id, terms)


def rewound(tree: StoredTree, thread: Thread, done: RewindDone, size: int) -> None:
    """Record a rewind that a runner has carried out. An agent whose conversation is not back is told it as text."""
    assert thread.sandbox_id
    tree.tx.publish(checkpoints.topic(thread.sandbox_id))
    thread.log_bytes += size
    if thread.log_bytes > 2 * tree.limits.log:
        return
    before = done["before"]
    after = Checkpoint(
        thread.id,
        AFTER_REWIND,
        thread.sandbox_id,
        tree.now,
        thread.provider,
        before,
        done["files"],
        done["conversation"],
    )
    checkpoints.put(tree.tx, after)
    checkpoints.put(tree.tx, replace(after, turn=BEFORE_REWIND, files=before, conversation=done["said_before"]))
    event = ThreadRewound(type="thread.rewound", id=done["id"], to_turn=done["to_turn"], failure=done["failure"])
    for message in [message for message in tree.inbox[thread.id] if message.kind == "retelling"]:
        tree.consume(thread, message)
    if thread.is_agent and done["conversation"] is None:
        tree.post(thread, "retelling", None, event)
    else:
        tree.log(thread, event)
