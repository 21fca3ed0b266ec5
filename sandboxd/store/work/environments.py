"""Queries on prepared environments."""

from collections.abc import Collection

from sqlalchemy import select

from sandboxd.rules.sandboxes.environment import Environment
from sandboxd.store.base import Tx
from sandboxd.store.tables.environments import environments
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.work import blobs

CHANGED = "environments"
"""Published when a build ends, or an environment is dropped."""
_ALL = select(*(column for column in environments.c if column.name != "log"))


def every(tx: Tx) -> list[Environment]:
    return [Environment(**row) for row in tx.execute(_ALL).mappings()]


def of_project(tx: Tx, project_id: str) -> list[Environment]:
    return [Environment(**row) for row in tx.execute(_ALL.where(environments.c.project_id == project_id)).mappings()]


def log_of(tx: Tx, environment_id: str) -> str:
    return tx.execute(select(environments.c.log).where(environments.c.id == environment_id)).scalar() or ""


def live_builders(tx: Tx) -> set[str]:
    """The sandboxes that began a build, and have been starting ever since."""
    builders = select(environments.c.builder).where(environments.c.state == "building")
    starting = (sandboxes.c.id.in_(builders), sandboxes.c.state == "starting", sandboxes.c.removal.is_(None))
    return set(tx.execute(select(sandboxes.c.id).where(*starting)).scalars())


def add(tx: Tx, environment: Environment) -> None:
    tx.execute(environments.insert(), vars(environment))


def update(tx: Tx, environment_id: str, /, **changes: object) -> bool:
    """Change an environment, and return whether it is still there."""
    if "state" in changes:
        tx.publish(CHANGED)
    return bool(tx.execute(environments.update().where(environments.c.id == environment_id).values(changes)).rowcount)


def remove(tx: Tx, ids: Collection[str]) -> None:
    """Delete environments with their blobs. What a runtime keeps of them is collected after its last clone."""
    if ids:
        gone = environments.delete().where(environments.c.id.in_(ids)).returning(environments.c.blob)
        blobs.remove(tx, *tx.execute(gone).scalars().all())
        tx.publish(CHANGED)


def remove_of_project(tx: Tx, project_id: str) -> None:
    remove(tx, [each.id for each in of_project(tx, project_id)])
