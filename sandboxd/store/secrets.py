"""Queries on projects' secrets, which are sealed before they come here."""

import time
from dataclasses import dataclass

from sandboxd.store.base import Tx
from sandboxd.store.tables.tenancy import secrets


@dataclass(frozen=True)
class Secret:
    project_id: str
    name: str
    sealed: str
    setup_only: bool
    updated_at: float


def of_project(tx: Tx, project_id: str) -> list[Secret]:
    query = secrets.select().where(secrets.c.project_id == project_id).order_by(secrets.c.name)
    return [Secret(**row) for row in tx.execute(query).mappings()]


def put(tx: Tx, project_id: str, name: str, sealed: str, setup_only: bool | None) -> None:
    """Add or replace a secret. With no `setup_only`, one that exists keeps its own."""
    row = {"sealed": sealed, "updated_at": time.time()} | ({} if setup_only is None else {"setup_only": setup_only})
    insert = tx.upsert(secrets).values(project_id=project_id, name=name, **row)
    tx.execute(insert.on_conflict_do_update(index_elements=["project_id", "name"], set_=row))


def remove(tx: Tx, project_id: str, name: str) -> bool:
    """Delete a secret, and return whether there was one."""
    return bool(tx.execute(secrets.delete().where(secrets.c.project_id == project_id, secrets.c.name == name)).rowcount)
