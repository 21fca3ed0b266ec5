"""Decides whether a model call may start, given what the calls in flight may still cost.

A call starts only while spent and reserved money together are under every allowance over it. Its own reservation is
left out of that sum, so a call alone can always start, and only the last call to start can pass an allowance.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Tree

_WAITS = "a model call waits for others to end, since they may use up "


@dataclass(frozen=True)
class Allowance:
    """A tree's budget, or a user's or project's monthly quota."""

    holder: str
    """The id of the thread that has the budget, or the quota's scope."""
    spent_usd: float
    allowed_usd: float
    name: str
    """What to call it in a message."""


@dataclass(frozen=True)
class Reservation:
    """The most that one call in flight may cost."""

    usd: float
    holders: Collection[str]
    """Whose allowances it counts against: its thread, that thread's ancestors, and its user's and project's scopes."""


def blocking_allowance(allowances: Iterable[Allowance], reservations: Collection[Reservation]) -> Allowance | None:
    """The first allowance that the calls in flight may use up, for which a new call must wait."""
    for allowance in allowances:
        reserved = sum(each.usd for each in reservations if allowance.holder in each.holders)
        if allowance.spent_usd + reserved >= allowance.allowed_usd:
            return allowance
    return None


def show_wait(tree: Tree, thread: Thread, allowance: Allowance | None) -> None:
    """Say on the thread and in its log what a call of it waits for, or with None that it waits no more."""
    if allowance is None:
        if (thread.waiting or "").startswith(_WAITS):
            thread.waiting = None
    elif thread.status == "running" and thread.waiting != (why := _WAITS + allowance.name):
        thread.waiting = why
        tree.log(thread, {"type": "turn.waiting", "why": why})
