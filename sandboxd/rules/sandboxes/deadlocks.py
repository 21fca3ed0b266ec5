"""Finds threads that wait for each other through a full quota, and chooses the least that ends the wait.

A lead that waits for a child holds its sandbox. If every sandbox of a full scope is held in that way, and all that they
wait for needs room in a full scope too, nothing will ever move.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from sandboxd.rules.sandboxes.capacity import Fleet, Limit
from sandboxd.rules.sandboxes.sandbox import DOWN, Sandbox
from sandboxd.rules.sandboxes.sandbox_states import takes_turns
from sandboxd.rules.trees.messages import ASKING
from sandboxd.rules.trees.scheduling import NO_ROOM_TO_ANSWER, show_waiting
from sandboxd.rules.trees.settling import fail_queued
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Tree


class FleetWithThreads(Fleet, Protocol):
    def sandbox(self, sandbox_id: str) -> Sandbox: ...

    def running_in(self, sandbox_id: str) -> list[Thread]: ...

    def tree(self, root_id: str) -> list[Thread]:
        """The tree's threads that are not archived."""


@dataclass(frozen=True)
class Deadlock:
    """One deadlock, as the remedy that ends it and the threads that it applies to."""

    remedy: Literal["stop_asking", "refuse"]
    """Tell a running thread to end its turn, which its answer will continue; or fail queued turns."""
    root_id: str
    thread_ids: tuple[str, ...]
    limit: Limit


def find(fleet: FleetWithThreads, blocked: Mapping[str, str]) -> set[Deadlock]:
    """The deadlocks among the sandboxes that a plan has `blocked`. The search ends at the first that can move."""
    found = set()
    for scope in set(blocked.values()):
        stuck, limit = _stuck_behind(fleet, blocked, scope), fleet.limit(scope)
        if stuck and limit and (deadlock := _remedy(fleet, stuck, limit)):
            found.add(deadlock)
    return found


def _stuck_behind(fleet: FleetWithThreads, blocked: Mapping[str, str], scope: str) -> list[Thread]:
    """Every thread on which room in `scope` depends, if none of them can move; else nothing."""
    stuck: dict[str, Thread] = {}
    full = [scope]
    for each in full:
        for holder in fleet.awake(each):
            unseen = list(fleet.running_in(holder.id)) if takes_turns(holder) else []
            if not unseen:
                return []
            while unseen:
                thread = unseen.pop()
                if thread.id in stuck:
                    continue
                stuck[thread.id] = thread
                needs = blocked.get(thread.sandbox_id or "")
                if needs and thread.status == "queued" and thread.question is None:
                    full += {needs}.difference(full)
                elif awaited := _awaited_by(fleet, thread):
                    unseen += awaited
                else:
                    return []
    return list(stuck.values())


def _awaited_by(fleet: FleetWithThreads, thread: Thread) -> list[Thread]:
    """The active threads that this one waits for. Empty if it works, or if a person can help it on."""
    tree = fleet.tree(thread.root_id)
    parent = [member for member in tree if member.id == thread.parent_id and member.active and not thread.side]
    if thread.status == "running":
        return _waited_children(tree, thread) + (parent if _is_asking(thread) else [])
    if thread.question is not None:
        return parent
    sandbox = fleet.sandbox(thread.sandbox_id or "")
    waits_for_its_tree = sandbox.state in DOWN or (takes_turns(sandbox) and not sandbox.reason)
    return [member for member in tree if member.active and member.id != thread.id] if waits_for_its_tree else []


def _is_asking(thread: Thread) -> bool:
    return thread.question is not None and ASKING in thread.holds


def _waited_children(tree: list[Thread], parent: Thread) -> list[Thread]:
    """The active threads under the children that `parent` waits on; none if one of those waits is over."""
    held = [child for child in tree if child.parent_id == parent.id and child.holds.keys() - {ASKING}]
    if any(child.done or child.question is not None for child in held):
        return []
    return [member for child in held for member in _subtree(tree, child) if member.active]


def _subtree(tree: list[Thread], top: Thread) -> Iterator[Thread]:
    yield top
    for child in tree:
        if child.parent_id == top.id and not child.side:
            yield from _subtree(tree, child)


def _remedy(fleet: FleetWithThreads, stuck: list[Thread], limit: Limit) -> Deadlock | None:
    """Choose how to end a deadlock.

    Ending a `thread ask` loses nothing, so that comes first. Otherwise free the one waiter that costs the fewest
    refused turns.
    """
    running = sorted((thread for thread in stuck if thread.status == "running"), key=lambda t: (-t.created_at, t.id))
    if asking := next(filter(_is_asking, running), None):
        return Deadlock("stop_asking", asking.root_id, (asking.id,), limit)
    choices = []
    for waiter in running:
        awaited = _awaited_by(fleet, waiter)
        if queued := tuple(thread.id for thread in awaited if thread.status == "queued"):
            cost = (len(queued) < len(awaited), len(queued))
            choices.append((cost, Deadlock("refuse", waiter.root_id, queued, limit)))
    return min(choices, key=lambda choice: choice[0])[1] if choices else None


def resolve(tree: Tree, deadlock: Deadlock) -> None:
    """Apply the remedy to those of its threads that still wait."""
    threads = [tree.threads[id] for id in deadlock.thread_ids if id in tree.threads]
    if deadlock.remedy == "stop_asking":
        for thread in threads:
            if thread.status == "running" and _is_asking(thread):
                show_waiting(tree, thread, f"{NO_ROOM_TO_ANSWER}, since {deadlock.limit.reached}")
        return
    detail = f"{deadlock.limit.reached} by threads that wait for children; use --where shared, or raise that limit"
    refused = sorted((thread for thread in threads if thread.status == "queued"), key=lambda thread: -thread.depth)
    for thread in refused:
        fail_queued(tree, thread, "sandbox_limit", detail)
