"""Whether a turn's result is good enough to complete: its answer fits the schema, and its check exits 0.

A result that is not goes back to the agent, in the same turn, until the thread's repair rounds are used up.
"""

from dataclasses import dataclass

from sandboxd.rules.event_types import CheckEnded, CheckFinished
from sandboxd.rules.trees import prompts
from sandboxd.rules.trees.messages import tell_as_system
from sandboxd.rules.trees.settling import settle
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Tree

CHECK_SECONDS = 30 * 60
"""A check that runs longer is ended, and has failed."""


@dataclass(frozen=True)
class Validated:
    """An answer beside its thread's schema."""

    json: str | None = None
    """The JSON in the answer, if it is valid."""
    faults: str = "it was not validated"


def turn_ended(tree: Tree, thread: Thread, answer: str | None, validated: Validated) -> None:
    """Act on a turn that its thread has ended without an error: complete it, check it or have it repaired."""
    if not thread.is_checked or (thread.is_agent and _awaits_notice(tree, thread)):
        settle(tree, thread, "completed", answer=answer)
        return
    if thread.answer_schema is not None:
        if validated.json is None:
            tree.log(thread, {"type": "schema.failed", "message": validated.faults})
            _repair(tree, thread, "schema", validated.faults, prompts.repair_answer(validated.faults), answer)
            return
        answer = validated.json
    if thread.check is None:
        _pass(tree, thread, answer)
        return
    thread.checking, thread.held_answer = True, answer
    thread.attempt += 1
    tree.log(thread, {"type": "check.started", "command": thread.check})
    tree.command(thread, "check", {"turn": thread.turn, "attempt": thread.attempt, "messages": []})


def check_ended(tree: Tree, thread: Thread, ended: CheckEnded) -> None:
    """Act on the runner's report of the check."""
    if not thread.checking or thread.check is None:
        return
    answer, code, output = thread.held_answer, ended["exit_code"], ended["output"][-prompts.CHECK_CHARACTERS :]
    thread.checking, thread.held_answer = False, None
    finished: CheckFinished = {
        "type": "check.finished",
        "command": thread.check,
        "exit_code": code,
        "output": output,
        "duration": ended["duration"],
    }
    tree.log(thread, finished)
    if code == 0:
        _pass(tree, thread, answer)
        return
    how = f"did not end within {CHECK_SECONDS // 60} minutes" if code is None else f"exited with {code}"
    detail = f"the check {how}:\n{output[-prompts.NOTICE_CHARACTERS // 2 :]}".rstrip(":\n")
    _repair(tree, thread, "check", detail, prompts.repair_work(thread.check, how, output), answer)


def _pass(tree: Tree, thread: Thread, answer: str | None) -> None:
    thread.verdict = "passed"
    settle(tree, thread, "completed", answer=answer)


def _repair(tree: Tree, thread: Thread, reason: str, detail: str, prompt: str, answer: str | None) -> None:
    """Send the failure back to the agent, or fail the turn if no round is left. A shell has none."""
    if thread.is_agent and thread.repairs_used < thread.repairs:
        thread.repairs_used += 1
        thread.status = "queued"
        tell_as_system(tree, thread, prompt)
    else:
        thread.verdict = "failed"
        settle(tree, thread, "failed", reason, detail, answer)


def _awaits_notice(tree: Tree, thread: Thread) -> bool:
    """Whether a child's notice is sure to start another turn. That turn is then the one to check."""
    unread = any(message.wakes and message.kind in ("notice", "comparison") for message in tree.pending(thread))
    return unread or any(tree.will_report(child) for child in tree.children[thread.id] if not child.side)
