"""How a thread joins a tree."""

import re
import time

from sandboxd.errors import Conflict, Forbidden
from sandboxd.rules.event_types import ThreadCreated, ThreadSpawned
from sandboxd.rules.ids import span_id
from sandboxd.rules.trees import budgets
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Tree


def stem(at: float, slug: str | None, thread: Thread) -> str:
    """Name a thread's run: `YYYYMMDDTHHMMSS-slug`.

    Without a slug, the title and a piece of the id keep it apart from its siblings'.
    """
    words = re.findall(r"[a-z0-9]+", thread.title.lower())[:4]
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(at))}-{slug or '-'.join([*words, thread.id[3:9]])[-48:]}"


def live_child(tree: Tree, parent: Thread, slug: str | None) -> Thread | None:
    """The child that is still at work under this slug."""
    return next((child for child in tree.children[parent.id] if slug and child.slug == slug and not child.done), None)


def check_room(tree: Tree, parent: Thread, child: Thread, *, by_person: bool) -> None:
    """Refuse a child that its parent may not start, or that would pass a limit of the tree."""
    if parent.halted and not child.side:
        raise Conflict("stopped", f"thread {parent.id} is stopped, so it can start no child")
    if not by_person and parent.leaf:
        raise Forbidden("leaf", "this thread may not delegate; do the work yourself")
    if not by_person and parent.delegates is not None and child.agent not in parent.delegates:
        names = ", ".join(parent.delegates)
        raise Forbidden("delegation", f"this thread may start only these agents: {names}; name one with --agent")
    if parent.depth >= tree.limits.depth:
        raise Conflict(
            "depth_limit",
            f"the tree is at its depth limit of {tree.limits.depth} (limits.depth); do this work yourself",
        )
    if sum(thread.status != "archived" for thread in tree.threads.values()) >= tree.limits.threads:
        raise Conflict(
            "thread_limit",
            f"the tree is at its limit of {tree.limits.threads} threads (limits.threads); archive finished children "
            "with `sandboxd thread archive ID`, reuse one with `sandboxd thread tell`, or do this work yourself",
        )
    if by_person:
        budgets.renew(tree, parent)
    if gauge := budgets.spent(tree, parent):
        raise gauge.refusal()


def join(tree: Tree, thread: Thread, parent: Thread | None) -> None:
    thread.run = stem(tree.now, thread.slug, thread)
    if parent:
        thread.parent_id, thread.root_id, thread.depth = parent.id, parent.root_id, parent.depth + 1
        thread.user, thread.trace_id = parent.user, parent.trace_id
        thread.parent_span_id = span_id(parent.id, "turn", parent.turn) if parent.turn else span_id(parent.id, "spawn")
        thread.read_only |= parent.read_only and thread.sandbox_id == parent.sandbox_id
    tree.add(thread)
    created: ThreadCreated = {
        "type": "thread.created",
        "parent_id": thread.parent_id,
        "sandbox_id": thread.sandbox_id,
        "provider": thread.provider,
        "model": thread.model,
        "title": thread.title,
    }
    tree.log(thread, created)
    if parent:
        spawned: ThreadSpawned = {
            "type": "thread.spawned",
            "child_id": thread.id,
            "side": thread.side,
            "provider": thread.provider,
            "model": thread.model,
            "title": thread.title,
        }
        tree.log(parent, spawned)
