"""Queries on projects."""

from collections.abc import Collection

from sqlalchemy import bindparam, or_, select

from sandboxd.errors import Conflict, NotFound
from sandboxd.rules.sandboxes.devcontainer import DevContainer
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.users import scopes
from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page, page
from sandboxd.store.tables.sandboxes import projects
from sandboxd.store.tables.tenancy import quotas, secrets

_ONE = projects.select().where(or_(projects.c.id == bindparam("given"), projects.c.name == bindparam("given")))


def find(tx: Tx, id_or_name: str | None) -> Project | None:
    row = tx.execute(_ONE, {"given": id_or_name}).mappings().first() if id_or_name else None
    return Project(**row) if row else None


def effective(tx: Tx, project_id: str | None) -> Project | None:
    """The project as its sandboxes get it."""
    project = find(tx, project_id)
    return project.effective if project else None


def lock(tx: Tx, project_id: str) -> Project:
    """The project as it now is, which nobody else can change until the commit."""
    row = tx.execute(projects.select().where(projects.c.id == project_id).with_for_update()).mappings().first()
    if row is None:
        raise _just_removed()
    return Project(**row)


def _just_removed() -> NotFound:
    return NotFound("unknown_project", "the project has just been removed")


def every(tx: Tx) -> list[Project]:
    return [Project(**row) for row in tx.execute(projects.select()).mappings()]


def listing(tx: Tx, ids: Collection[str], limit: int, cursor: str | None) -> Page[Project]:
    return page(tx, projects, projects.select().where(projects.c.id.in_(ids)), Project, limit, cursor)


def names(tx: Tx, ids: Collection[str | None]) -> dict[str, str]:
    known = [id for id in set(ids) if id]
    query = select(projects.c.id, projects.c.name).where(projects.c.id.in_(known))
    return {row.id: row.name for row in tx.execute(query)} if known else {}


def _taken(name: str) -> Conflict:
    return Conflict(
        "project_exists", f"there is already a project {name}; change it with `sandboxd project set {name}`"
    )


def add(tx: Tx, project: Project) -> None:
    insert = tx.upsert(projects).values(vars(project)).on_conflict_do_nothing().returning(projects.c.id)
    if tx.execute(insert).first() is None:
        raise _taken(project.name)


def update(tx: Tx, project_id: str, /, **changes: object) -> Project:
    """Change a project's settings and raise its revision, which retires its spare. Returns it as it now is."""
    if (other := find(tx, str(changes["name"])) if "name" in changes else None) and other.id != project_id:
        raise _taken(other.name)
    change = projects.update().where(projects.c.id == project_id).values(revision=projects.c.revision + 1, **changes)
    if (row := tx.execute(change.returning(projects)).mappings().first()) is None:
        raise _just_removed()
    tx.publish(hub.SANDBOXES)
    return Project(**row)


def keep_devcontainer(tx: Tx, read_for: Project, basis: str, file: DevContainer) -> Project:
    """Store a reading of the project's devcontainer.json, unless its repository or variables have changed meanwhile.

    Only one that says something new retires its spare.
    """
    project = lock(tx, read_for.id)
    if (project.repo, project.env) != (read_for.repo, read_for.env):
        return project
    if file != (project.devcontainer_file or DevContainer()):
        return update(tx, project.id, devcontainer_file=file, devcontainer_basis=basis)
    tx.execute(projects.update().where(projects.c.id == project.id).values(devcontainer_basis=basis))
    return project


def mark_used(tx: Tx, project_id: str, now: float) -> None:
    tx.execute(projects.update().where(projects.c.id == project_id).values(used_at=now))
    tx.publish(hub.SANDBOXES)


def recently_used(tx: Tx, since: float, limit: int) -> list[Project]:
    query = projects.select().where(projects.c.used_at > since).order_by(projects.c.used_at.desc()).limit(limit)
    return [Project(**row) for row in tx.execute(query).mappings()]


def adopt_submodules(tx: Tx, project_id: str, repos: Collection[str]) -> list[str]:
    """Add to an upgraded project's submodules, unless that has been done. Returns the new ones."""
    waiting = (projects.c.id == project_id, projects.c.adopts_submodules)
    named = tx.execute(select(projects.c.submodules).where(*waiting).with_for_update()).scalar()
    if named is None:
        return []
    added = [repo for repo in repos if repo not in named]
    tx.execute(projects.update().where(*waiting).values(submodules=named + added, adopts_submodules=False))
    return added


def remove(tx: Tx, project_id: str) -> None:
    """Delete a project with its secrets and quotas, and take it off the lists of those that delegate to it."""
    for other in every(tx):
        if project_id in other.delegates_to:
            kept = [id for id in lock(tx, other.id).delegates_to if id != project_id]
            tx.execute(projects.update().where(projects.c.id == other.id).values(delegates_to=kept))
    tx.execute(projects.delete().where(projects.c.id == project_id))
    tx.execute(secrets.delete().where(secrets.c.project_id == project_id))
    tx.execute(quotas.delete().where(quotas.c.scope.in_(scopes(None, project_id))))
    tx.publish(hub.SANDBOXES)
