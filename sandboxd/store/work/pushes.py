"""Queries on the commits that sandboxd has pushed."""

from collections.abc import Collection, Iterator

from sqlalchemy import select

from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.base import Tx
from sandboxd.store.tables.pushes import pushed_commits as table
from sandboxd.store.tables.sandboxes import sandboxes

_AT_ONCE = 500


def _batches(names: Collection[str]) -> Iterator[list[str]]:
    ordered = sorted(names)
    return (ordered[start : start + _AT_ONCE] for start in range(0, len(ordered), _AT_ONCE))


def add(tx: Tx, branch: str, commits: Collection[str], restricted: bool) -> None:
    for batch in _batches(commits):
        rows = [{"sha": sha, "branch": branch, "restricted": restricted} for sha in batch]
        tx.execute(tx.upsert(table).values(rows).on_conflict_do_nothing())


def find(tx: Tx, commits: Collection[str]) -> dict[str, bool]:
    """Those of the commits that were pushed, each with whether a restricted sandbox did it."""
    found: dict[str, bool] = {}
    for batch in _batches(commits):
        for row in tx.execute(table.select().where(table.c.sha.in_(batch))):
            found[row.sha] = found.get(row.sha, False) or row.restricted
    return found


def known_branches(tx: Tx, branches: Collection[str]) -> set[str]:
    queries = (select(table.c.branch).where(table.c.branch.in_(batch)).distinct() for batch in _batches(branches))
    return {branch for query in queries for branch in tx.execute(query).scalars()}


def pushers(tx: Tx, branches: Collection[str]) -> dict[str, Sandbox]:
    """The sandbox that each branch is named after, if it is still stored."""
    ids = [branch.rpartition("/")[2] for branch in branches]
    queries = (sandboxes.select().where(sandboxes.c.id.in_(batch)) for batch in _batches(ids))
    return {row["branch"]: Sandbox(**row) for query in queries for row in tx.execute(query).mappings()}
