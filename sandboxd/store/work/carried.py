"""Queries on the uncommitted work that was carried into sandboxes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import CompoundSelect, literal, select

from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import sandboxes as sandbox_rows
from sandboxd.store.base import Tx
from sandboxd.store.tables.carried import carried_work as table
from sandboxd.store.tables.threads import threads


@dataclass(frozen=True)
class CarriedRow:
    sandbox_id: str
    from_sandbox_id: str | None = None
    personal: bool = False
    files: dict[str, object] | None = None
    approved: list[str] = field(default_factory=list)


def _tree_mates(sandbox_id: str) -> CompoundSelect[tuple[str]]:
    """The sandbox, and those of every tree that has a thread in it."""
    own = threads.alias()
    roots = select(own.c.root_id).where(own.c.sandbox_id == sandbox_id)
    return select(threads.c.sandbox_id).where(threads.c.root_id.in_(roots)).union(select(literal(sandbox_id)))


def in_tree(tx: Tx, sandbox_id: str) -> dict[str, CarriedRow]:
    rows = tx.execute(table.select().where(table.c.sandbox_id.in_(_tree_mates(sandbox_id)))).mappings()
    return {row["sandbox_id"]: CarriedRow(**row) for row in rows}


def parent_sandbox(tx: Tx, sandbox_id: str) -> Sandbox | None:
    """The sandbox in which the parent of this sandbox's first thread runs."""
    first = select(threads.c.parent_id).where(threads.c.sandbox_id == sandbox_id).order_by(threads.c.created_at)
    parent_id = tx.execute(first.limit(1)).scalar()
    found = tx.execute(select(threads.c.sandbox_id).where(threads.c.id == parent_id)).scalar()
    return sandbox_rows.find(tx, found) if found else None


def record(tx: Tx, row: CarriedRow) -> None:
    facts = {"from_sandbox_id": row.from_sandbox_id, "personal": row.personal, "files": row.files}
    tx.execute(tx.upsert(table).values(vars(row)).on_conflict_do_update(index_elements=["sandbox_id"], set_=facts))


def approve(tx: Tx, sandbox_id: str, paths: Collection[str]) -> None:
    tx.execute(tx.upsert(table).values(vars(CarriedRow(sandbox_id, files={}))).on_conflict_do_nothing())
    own = table.c.sandbox_id == sandbox_id
    before = tx.execute(select(table.c.approved).where(own).with_for_update()).scalar_one()
    tx.execute(table.update().where(own).values(approved=sorted({*before, *paths})))


def remove(tx: Tx, sandbox_id: str) -> None:
    tx.execute(table.delete().where(table.c.sandbox_id == sandbox_id))
