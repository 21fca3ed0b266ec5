"""Waits on a thread. While a parent waits on its child, a lease holds that child's notices back."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.threads.thread_actions import is_parent, take_messages
from sandboxd.control.trees import Trees
from sandboxd.control.waiting import until
from sandboxd.errors import Conflict, Invalid, Problem
from sandboxd.rules.event_types import LogEvent, UnreadMessage
from sandboxd.rules.trees import messages
from sandboxd.rules.trees.scheduling import must_stop_asking
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.store import events, hub, threads
from sandboxd.store.base import T, Tx
from sandboxd.store.trees import StoredTree

GRACE_SECONDS = 5.0
"""How long a hold outlasts its wait's answer, for the caller to acknowledge the result or to wait again."""


@dataclass(frozen=True)
class Waited:
    thread: Thread
    needs_answer: list[str] = field(default_factory=list)
    """The caller's children that have asked something that it has not seen yet."""
    notices: list[UnreadMessage] | None = None


def inbox(tx: Tx, grant: ThreadGrant) -> list[UnreadMessage]:
    """An external thread's oldest unread messages, each as its event with an `id`."""
    return _unread(tx, grant.require("read").id)


def _unread(tx: Tx, thread_id: str) -> list[UnreadMessage]:
    unread = [message for message in threads.open_messages(tx, thread_id) if message.state == "unread"]
    logged = events.at(tx, thread_id, [message.seq for message in unread])
    return [cast(UnreadMessage, {"id": message.id, **logged[message.seq]}) for message in unread]


async def wait(trees: Trees, grant: ThreadGrant, timeout: float, peek: bool) -> Waited:
    who, thread = grant.who, grant.require("read")
    if thread.provider == EXTERNAL:
        return await _for_notices(trees, thread, timeout, peek or who.user != thread.user)
    if who.thread and who.thread.id == thread.id:
        raise Invalid("wait_on_self", "a thread cannot wait on itself; name a child, or end your turn")
    holding = who.thread is not None and who.thread.id == thread.parent_id
    hears_questions = holding or (peek and await trees.store.read(is_parent, who, thread))

    def look(tx: Tx) -> Waited:
        asked = threads.open_messages(tx, thread.parent_id or "", "question") if hears_questions else []
        return Waited(threads.get(tx, thread.id), [message.sender_id or "" for message in asked])

    def over(seen: Waited) -> bool:
        return seen.thread.done or seen.thread.question is not None or bool(seen.needs_answer)

    if holding:
        return await _holding(trees, thread, os.urandom(6).hex(), look, over, timeout)
    topics = [hub.tree_of(thread.root_id)]
    return await until(trees.store, topics, look, over, timeout)


async def _for_notices(trees: Trees, reader: Thread, timeout: float, peek: bool) -> Waited:
    def look(tx: Tx) -> Waited:
        current = threads.get(tx, reader.id)
        return Waited(current, notices=_unread(tx, reader.id) if current.unread else [])

    topics = [hub.tree_of(reader.root_id)]
    seen = await until(trees.store, topics, look, lambda seen: seen.notices or seen.thread.halted, timeout)
    if seen.notices and not peek:
        await take_messages(trees, reader, [notice["id"] for notice in seen.notices])
    return seen


async def answer(trees: Trees, grant: ThreadGrant, timeout: float) -> LogEvent | None:
    """Wait for the answer to the thread's question. Returns its event, or None at the timeout."""
    thread = grant.require("act")

    def look(tx: Tx) -> LogEvent | None:
        current = threads.get(tx, thread.id)
        for message in threads.open_messages(tx, thread.id, "answer"):
            if message.state == "waiting" and current.status == "running":
                return events.at(tx, thread.id, [message.seq])[message.seq]
        if current.question is None:
            raise Conflict("no_question", "no question is open; if it was answered, the answer comes as a message")
        if must_stop_asking(current):
            raise Conflict("sandbox_limit", f"{current.waiting}; end your turn, and the answer comes as a message")
        return None

    return await _holding(trees, thread, messages.ASKING, look, bool, timeout)


async def _holding(
    trees: Trees, thread: Thread, waiter: str, look: Callable[[Tx], T], over: Callable[[T], bool], timeout: float
) -> T:
    async def lease(seconds: float) -> None:
        def hold(tree: StoredTree) -> None:
            if thread.id in tree.threads:
                messages.hold(tree, tree.threads[thread.id], waiter, seconds)

        await trees.change(thread.root_id, hold)

    deadline = time.monotonic() + timeout
    try:
        while True:
            await lease(messages.HOLD_SECONDS)
            span = min(messages.HOLD_SECONDS / 2, deadline - time.monotonic())
            seen = await until(trees.store, [hub.tree_of(thread.root_id)], look, over, span)
            if over(seen) or trees.store.hub.draining or time.monotonic() >= deadline:
                await lease(GRACE_SECONDS)
                return seen
    except (asyncio.CancelledError, Problem):
        with suppress(Problem):
            await asyncio.shield(lease(0))
        raise
