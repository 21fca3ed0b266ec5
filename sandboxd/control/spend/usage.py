"""What was spent and what is running, for whoever may see it."""

import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from sandboxd.control.auth import authorize
from sandboxd.control.observe.export import CONSUMER
from sandboxd.errors import Forbidden, Invalid, NotFound
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import SandboxState
from sandboxd.rules.trees.thread import Status, Thread
from sandboxd.store import projects, threads
from sandboxd.store.accounts import usage
from sandboxd.store.accounts.usage import Grouping as Grouping
from sandboxd.store.accounts.usage import Sums
from sandboxd.store.base import Tx
from sandboxd.telemetry.metrics import Levels

TOP_SECONDS = 600
_DEFAULT_DAYS = 30


@dataclass(frozen=True)
class UsageRow(Sums):
    key: str
    label: str | None
    """A tree's title or a project's name."""


@dataclass(frozen=True)
class UsageReport:
    by: Grouping
    since: date
    until: date
    items: list[UsageRow]
    total: Sums


@dataclass(frozen=True)
class LiveTree:
    root_id: str
    title: str
    user: str
    project: str | None
    running: int
    queued: int
    recent_cost_usd: float
    tree_cost_usd: float


def report(
    tx: Tx,
    who: Principal,
    by: Grouping,
    *,
    since: date | None,
    until: date | None,
    user: str | None,
    project: str | None,
    limit: int,
) -> UsageReport:
    access.require_person(who, "read usage")
    if not who.sees_everyone:
        if user not in (None, who.user):
            raise Forbidden("forbidden", "only an administrator or an operator may read another user's usage")
        user = who.user
    until = until or datetime.now(UTC).date()
    since = since or until - min(timedelta(days=_DEFAULT_DAYS - 1), until - date.min)
    if since > until:
        raise Invalid("usage", f"since ({since}) is after until ({until}); days are UTC")
    found = projects.find(tx, project)
    if project and not (found and (who.sees_everyone or access.may_use_project(who, found.id))):
        raise NotFound("unknown_project", f"there is no project {project}; see `sandboxd project list`")

    rows, total = usage.spend(tx, by, since.isoformat(), until.isoformat(), user, found.id if found else None, limit)
    labels = projects.names(tx, rows) if by == "project" else {}
    if by == "tree":
        labels = {root.id: _title(who, root) for root in threads.with_ids(tx, rows, authorize.visible_threads(who))}
    items = [UsageRow(**vars(sums), key=key, label=labels.get(key)) for key, sums in rows.items()]
    return UsageReport(by, since, until, items, total)


def _title(who: Principal, root: Thread) -> str:
    return root.title if access.reads_words(who, root) else ""


def top(tx: Tx, who: Principal, limit: int) -> list[LiveTree]:
    """The trees that are at work or have just spent something, the fastest spenders first."""
    access.require_person(who, "rank trees")
    spent, active = usage.spent_since(tx, time.time() - TOP_SECONDS), usage.activity(tx)
    roots = threads.with_ids(tx, {*spent, *(root for root, _ in active)}, authorize.visible_threads(who))
    names = projects.names(tx, [root.project_id for root in roots])
    trees = [
        LiveTree(
            root_id=root.id,
            title=_title(who, root),
            user=root.user,
            project=names.get(root.project_id or ""),
            running=active.get((root.id, "running"), 0),
            queued=active.get((root.id, "queued"), 0),
            recent_cost_usd=spent.get(root.id, 0),
            tree_cost_usd=root.tree_cost_usd,
        )
        for root in roots
        if root.status != "archived"
    ]
    return sorted(trees, key=lambda tree: (-tree.recent_cost_usd, -tree.running, tree.root_id))[:limit]


def levels(tx: Tx, who: Principal) -> Levels:
    access.require_operator(who, "read the metrics")
    oldest = usage.oldest_queued(tx)
    return Levels(
        threads=usage.threads_by_status(tx, [status for status in get_args(Status) if status != "archived"]),
        sandboxes=usage.sandboxes_by_state(tx, [state for state in get_args(SandboxState) if state != "removed"]),
        oldest_queued_seconds=time.time() - oldest if oldest else 0,
        unsent_spans=usage.outbox_size(tx, CONSUMER),
    )
