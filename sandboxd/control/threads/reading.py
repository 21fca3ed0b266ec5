"""Reads a thread's state, subtree, turns and log for a caller."""

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.views import ThreadView, thread_view, thread_views
from sandboxd.rules.trees.thread import Turn
from sandboxd.store import events, threads
from sandboxd.store.base import Tx


def view(tx: Tx, grant: ThreadGrant) -> ThreadView:
    """The thread as it now is."""
    return thread_view(tx, grant.who, threads.get(tx, grant.require("see").id))


def subtree(tx: Tx, grant: ThreadGrant, *, archived: bool) -> list[ThreadView]:
    """The thread and its descendants, each after its parent."""
    return thread_views(tx, grant.who, threads.subtree(tx, grant.require("see"), archived=archived))


def turns(tx: Tx, grant: ThreadGrant, before: int | None, limit: int) -> list[Turn]:
    """Settled turns, newest first."""
    return threads.turns_before(tx, grant.require("read").id, before, limit)


def log_page(tx: Tx, grant: ThreadGrant, after: int, before: int | None, limit: int) -> list[events.Line]:
    """The events next after `after`, or else those just before `before`."""
    thread = grant.require("read")
    if before is None:
        return events.lines(tx, thread.id, after, limit=limit)
    return events.lines_before(tx, thread.id, before, limit)
