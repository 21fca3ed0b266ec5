"""Follows a thread's log, a tree or the list of roots for a caller, and yields what changes."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Literal

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.threads import listing
from sandboxd.control.views import ThreadView, thread_views
from sandboxd.errors import Invalid
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, hub, threads
from sandboxd.store.base import Store, Tx

_TREE_PAUSE_SECONDS = 0.1
_ROOTS_PAUSE_SECONDS = 0.25

Signal = Literal["quiet", "draining"]
"""In place of a change: none came for `quiet_seconds`, or this replica is shutting down."""


def require_event(grant: ThreadGrant, seq: int) -> None:
    """Refuse to go on from an event that the thread does not have."""
    thread = grant.require("read")
    if seq > thread.last_seq:
        raise Invalid("unknown_event", f"thread {thread.id} has no event {seq}; its last is {thread.last_seq}")


async def log(
    store: Store, grant: ThreadGrant, after: int, *, follow: bool, until_done: bool, quiet_seconds: float
) -> AsyncGenerator[list[events.Line] | Signal, None]:
    """The events after `after`, until the thread is archived. Without `follow`, it ends at the present."""
    thread = grant.require("read")
    end = events.END if follow else thread.last_seq + 1

    def look(tx: Tx) -> tuple[list[events.Line], bool, bool]:
        lines = events.lines(tx, thread.id, after, end)
        last_seq, status, done = threads.progress(tx, thread.id)
        caught_up = not lines or lines[-1].seq >= min(last_seq, end - 1)
        return lines, caught_up, not follow or status == "archived" or (until_done and done)

    topics = [hub.log_of(thread.id), *([hub.tree_of(thread.root_id)] if until_done else [])]
    with store.hub.watch(*topics) as watch:
        while not (store.hub.draining and follow):
            lines, caught_up, over = await store.read(look)
            if lines:
                after = lines[-1].seq
                yield lines
            if caught_up and over:
                return
            while caught_up and not await watch.wait(quiet_seconds):
                yield "quiet"
    yield "draining"


async def tree(
    store: Store, grant: ThreadGrant, quiet_seconds: float
) -> AsyncGenerator[list[ThreadView] | Signal, None]:
    """The thread and all its descendants, and from then on those that have changed."""
    top = grant.require("see")
    known: dict[str, Thread] = {}

    def look(tx: Tx) -> list[ThreadView]:
        members = threads.subtree(tx, top, archived=not known)
        listed = {member.id for member in members}
        left = [threads.get(tx, id) for id, was in known.items() if id not in listed and was.status != "archived"]
        changed = [member for member in members + left if known.get(member.id) != member]
        views = thread_views(tx, grant.who, changed)
        known.update({member.id: member for member in changed})
        return views

    with store.hub.watch(hub.tree_of(top.root_id)) as watch:
        while not store.hub.draining:
            if changed := await store.read(look):
                yield changed
            await asyncio.sleep(_TREE_PAUSE_SECONDS)
            while not await watch.wait(quiet_seconds):
                yield "quiet"
    yield "draining"


@dataclass(frozen=True)
class RootsChange:
    ids: list[str]
    """Of all the roots on the page."""
    changed: list[ThreadView]
    leads: list[str]
    """Those of the changed that have children."""
    more: bool


async def roots(store: Store, who: Principal, wanted: listing.Filter) -> AsyncGenerator[RootsChange, None]:
    """The newest roots, again each time that one of them changes."""
    known: dict[str, Thread] | None = None

    def look(tx: Tx) -> tuple[dict[str, Thread], RootsChange | None]:
        page = listing.find(tx, who, wanted)
        found = {thread.id: thread for thread in page.items}
        if found == known:
            return found, None
        changed = [thread for thread in page.items if (known or {}).get(thread.id) != thread]
        leads = threads.with_children(tx, [thread.id for thread in changed])
        return found, RootsChange(list(found), thread_views(tx, who, changed), leads, bool(page.next_cursor))

    while not store.hub.draining:
        watched = set(known or ())
        with store.hub.watch(hub.ROOTS, *map(hub.tree_of, watched)) as watch:
            known, change = await store.read(look)
            if change:
                yield change
            if known.keys() <= watched:  # Otherwise look again, this time watching the newcomers.
                await asyncio.sleep(_ROOTS_PAUSE_SECONDS)
                await watch.wait()
