"""Candidates: children that were given one task. Their parent gets one notice of them all, once the last has ended."""

from collections import defaultdict

from sandboxd.rules.event_types import Candidate, Notice
from sandboxd.rules.trees import prompts
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Tree


def compare_finished(tree: Tree) -> None:
    """Post the comparison of each best-of whose candidates have all ended."""
    open_groups: dict[str, list[Thread]] = defaultdict(list)
    for thread in tree.threads.values():
        if thread.best_of and not thread.compared:
            open_groups[thread.best_of].append(thread)
    for candidates in open_groups.values():
        if not any(map(tree.will_report, candidates)):
            for candidate in candidates:
                candidate.compared = True
            if (parent := tree.parent(candidates[0])) and parent.status != "archived":
                tree.post(parent, "comparison", candidates[0], _notice(tree, candidates))


def _notice(tree: Tree, threads: list[Thread]) -> Notice:
    first, candidates = threads[0], [tree.context.candidate(thread) for thread in threads]
    any_completed = any(candidate["status"] == "completed" for candidate in candidates)
    return {
        "type": "notice",
        "child_id": first.id,
        "child_turn": first.turn,
        "title": first.title,
        "status": "completed" if any_completed else "failed",
        "reason": None if any_completed else first.reason,
        "active_descendants": 0,
        "answer": "",
        "candidates": candidates,
        "text": prompts.comparison(candidates),
    }


def candidate(thread: Thread, answer: str, seconds: float) -> Candidate:
    """A candidate's row of the comparison."""
    files, added, removed = thread.change or (None, None, None)
    return {
        "id": thread.id,
        "provider": thread.provider,
        "model": thread.model,
        "status": thread.status,
        "reason": thread.reason,
        "verdict": thread.verdict,
        "files": files,
        "added": added,
        "removed": removed,
        "seconds": seconds,
        "cost_usd": thread.tree_cost_usd,
        "answer": answer[: prompts.CANDIDATE_CHARACTERS],
    }


def take_comparison(tree: Tree, member: Thread) -> None:
    """Consume the comparison that the candidate's parent has read by itself."""
    group = {thread.id for thread in tree.children[member.parent_id] if thread.best_of == member.best_of}
    if (parent := tree.parent(member)) and (parent.status == "running" or not parent.is_agent):
        for message in list(tree.inbox[parent.id]):
            if message.kind == "comparison" and message.sender_id in group and message.is_with_server:
                tree.consume(parent, message)
