"""Bounds on money, turns and time. Each belongs to one thread, and covers its whole subtree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sandboxd.errors import Conflict
from sandboxd.rules.event_types import LimitWarning, ModelCalled
from sandboxd.rules.reservations import Allowance
from sandboxd.rules.trees.stopping import halt
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.rules.trees.tree import Tree

WARN_AT = 0.8


@dataclass(frozen=True)
class Gauge:
    """One bound of one thread, and how much of it has been used."""

    holder: Thread
    limit: Literal["budget", "turns", "timeout"]
    used: float
    allowed: float

    @property
    def spent(self) -> bool:
        # A turn is counted when it opens, so the last one allowed may still run.
        return self.used > self.allowed if self.limit == "turns" else self.used >= self.allowed

    @property
    def reason(self) -> str:
        return "timeout" if self.limit == "timeout" else "budget"

    def describe(self) -> str:
        amount = {
            "budget": f"${self.used:.2f} of ${self.allowed:.2f}",
            "turns": f"{min(self.used, self.allowed):.0f} of {self.allowed:.0f} turns",
            "timeout": f"{min(self.used, self.allowed):.0f} of {self.allowed:g} seconds",
        }[self.limit]
        return f"thread {self.holder.id} and its descendants have used {amount}"

    def refusal(self) -> Conflict:
        flag = {"budget": " --budget USD", "turns": "", "timeout": " --timeout SECONDS"}[self.limit]
        fix = f"the work is kept, and a person can go on with: sandboxd thread raise {self.holder.id}{flag}"
        return Conflict(self.reason, f"{self.describe()}; {fix}")


def _has_allowance(tree: Tree, thread: Thread) -> bool:
    """Whether the default budget and turn limit apply to this thread: a root, or a child of an external root."""
    parent = tree.parent(thread)
    return parent.provider == EXTERNAL if parent else thread.provider != EXTERNAL


def _own_gauges(tree: Tree, thread: Thread) -> Iterator[Gauge]:
    if thread.budget_usd is not None:
        yield Gauge(thread, "budget", thread.tree_cost_usd, thread.budget_usd)
    if _has_allowance(tree, thread):
        if thread.budget_usd is None:
            yield Gauge(thread, "budget", thread.tree_cost_usd - thread.cost_mark, tree.limits.budget_usd)
        yield Gauge(thread, "turns", thread.turns_taken, tree.limits.turns)
    if thread.timeout and thread.deadline is not None:
        yield Gauge(thread, "timeout", thread.timeout - (thread.deadline - tree.now), thread.timeout)


def spent(tree: Tree, thread: Thread) -> Gauge | None:
    """The widest bound over this thread that has run out."""
    widest_first = reversed(list(tree.lineage(thread)))
    return next((gauge for member in widest_first for gauge in _own_gauges(tree, member) if gauge.spent), None)


def allowances(tree: Tree, thread: Thread) -> list[Allowance]:
    """The budgets that this thread's model calls count against."""
    return [
        Allowance(member.id, gauge.used, gauge.allowed, f"the ${gauge.allowed:.2f} budget of thread {member.id}")
        for member in tree.lineage(thread)
        for gauge in _own_gauges(tree, member)
        if gauge.limit == "budget"
    ]


def enforce(tree: Tree, gauge: Gauge) -> None:
    halt(tree, gauge.holder, "failed", gauge.reason, gauge.refusal().message)


def check_bounds(tree: Tree, thread: Thread) -> None:
    """Warn when a bound of this thread is near, and end its subtree's work when its time is up."""
    if thread.done:
        return
    for gauge in _own_gauges(tree, thread):
        if gauge.limit == "timeout" and gauge.spent:
            if not thread.halted:
                enforce(tree, gauge)
        elif gauge.used >= WARN_AT * gauge.allowed and gauge.limit not in thread.warned:
            thread.warned = [*thread.warned, gauge.limit]
            message = gauge.describe()
            text = f"[sandboxd] Near a limit: {message}. Finish what matters most, and report."
            warning: LimitWarning = {
                "type": "limit.warning",
                "keeper_id": thread.id,
                "limit": gauge.limit,
                "message": message,
                "text": text,
            }
            for member in tree.subtree(thread):
                if member is thread or member.active:
                    tree.post(member, "warning", None, warning)


def next_check(thread: Thread) -> float | None:
    if thread.deadline is None or not thread.timeout or thread.halted:
        return None
    return thread.deadline if "timeout" in thread.warned else thread.deadline - (1 - WARN_AT) * thread.timeout


def renew(tree: Tree, thread: Thread) -> None:
    """Restart the default allowances over a thread, and time that has run out, because a person has spoken."""
    for member in tree.lineage(thread):
        member.renew(tree.now)


def charge(tree: Tree, thread: Thread, call: ModelCalled) -> None:
    """Add one model call to the thread's usage, and its cost to each ancestor's."""
    thread.input_tokens += call["input_tokens"]
    thread.output_tokens += call["output_tokens"]
    thread.cache_read_tokens += call["cache_read_tokens"]
    thread.cache_write_tokens += call["cache_write_tokens"]
    thread.cost_usd += call["cost_usd"]
    thread.estimated |= call["estimated"]
    thread.self_reported |= call["self_reported"]
    for member in tree.lineage(thread):
        member.tree_cost_usd += call["cost_usd"]
