"""Adding, listing, changing and removing projects."""

import re
import time
from collections.abc import Callable, Collection
from dataclasses import fields, replace
from typing import TypeVar

from sandboxd.control.auth import authorize
from sandboxd.control.projects import devcontainer, secrets
from sandboxd.control.requests import MOST_LINES, NewProject, ProjectChange, ProjectSettings
from sandboxd.errors import Conflict, Invalid, TooLarge
from sandboxd.rules import access, host_patterns, mcp_tools
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.sandboxes.services import MOST_SERVICES, Service, port_clash
from sandboxd.store import projects, sandboxes
from sandboxd.store.accounts import users
from sandboxd.store.base import Store, Tx
from sandboxd.store.paging import Page
from sandboxd.workspaces import Workspaces, repo_key
from sandboxd.workspaces.remotes.remote import Listing

_Entry = TypeVar("_Entry")
_MAY_BE_EMPTY = {field.name for field in fields(Project) if field.default is None}
LARGEST_VARIABLES = 128 * 2**10
"""A process's whole environment has to fit in what the kernel allows."""


def _with_settings(workspaces: Workspaces, project: Project, settings: ProjectSettings) -> Project:
    """The project with the given fields in their stored form. A null clears only one that may be empty."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set & set(ProjectSettings.model_fields)}
    kept = {name: value for name, value in given.items() if value is not None or name in _MAY_BE_EMPTY}
    project = replace(project, **kept)
    if settings.repo is not None:
        project.repo = workspaces.normalize(settings.repo)
    if settings.submodules is not None:
        project.submodules = list(
            {repo_key(url): url for url in map(workspaces.normalize, settings.submodules)}.values()
        )
    if settings.egress is not None:
        project.egress = list(dict.fromkeys(map(host_patterns.normalize, settings.egress)))
    if settings.services is not None:
        project.services = {name: Service(**service.model_dump()) for name, service in settings.services.items()}
    return project


def _require_within_limits(project: Project) -> None:
    if len(project.services) > MOST_SERVICES:
        raise Invalid("invalid_request", f"a project has at most {MOST_SERVICES} services")
    if clash := port_clash(project.services):
        raise Invalid("invalid_request", clash)
    for env in (project.env, *(service.env for service in project.services.values())):
        if sum(len(f"{name}={value}".encode()) for name, value in env.items()) > LARGEST_VARIABLES:
            raise TooLarge("too_large", f"the variables of a project or a service may take {LARGEST_VARIABLES} bytes")


def require_known_mcp(configured: Collection[str], who: Principal, request: ProjectSettings) -> None:
    """Refuse an MCP server that the configuration does not name."""
    entries = [*(request.mcp or ()), *(request.add_mcp if isinstance(request, ProjectChange) else ())]
    if unknown := {mcp_tools.server_of(entry) for entry in entries} - {*configured}:
        access.require_admin(who, "give projects MCP servers")
        name, known = min(unknown), ", ".join(configured) or "none"
        raise Invalid("unknown_mcp", f"the server's configuration has no [mcp.{name}]; its MCP servers: {known}")


async def add(store: Store, workspaces: Workspaces, who: Principal, request: NewProject) -> Project:
    access.require_admin(who, "add projects")
    project = _with_settings(workspaces, Project(new_id("pr"), name="", repo="", created_at=time.time()), request)
    last_part = devcontainer.folder_name(project.repo)
    project.name = project.name or re.sub(r"[^A-Za-z0-9._-]+", "-", last_part).lstrip("._-")[:63] or "project"
    _require_within_limits(project)

    def commit(tx: Tx) -> Project:
        stored = replace(project, delegates_to=_ids(tx, who, project.delegates_to))
        projects.add(tx, stored)
        return stored

    return await devcontainer.refresh_from_mirror(store, workspaces, await store.write(commit))


def _ids(tx: Tx, who: Principal, named: list[str]) -> list[str]:
    """The ids of these projects. Unlike a name, an id never passes to another project."""
    return list(dict.fromkeys(authorize.project(tx, who, given).id for given in named))


def listing(
    tx: Tx, workspaces: Workspaces, who: Principal, repo: str | None, limit: int, cursor: str | None
) -> Page[Project]:
    wanted = repo and repo_key(workspaces.normalize(repo))
    usable = (project for project in projects.every(tx) if who.sees_everyone or access.may_use_project(who, project.id))
    ids = [project.id for project in usable if not wanted or repo_key(project.repo) == wanted]
    return projects.listing(tx, ids, limit, cursor)


async def change(
    store: Store, workspaces: Workspaces, who: Principal, project: Project, request: ProjectChange
) -> Project:
    access.require_admin(who, "change projects")
    additions = ProjectSettings(
        egress=request.add_egress, submodules=request.add_submodules, env=request.add_env, services=request.add_services
    )
    added = _with_settings(workspaces, project, additions)

    def commit(tx: Tx) -> Project:
        wanted = _with_settings(workspaces, projects.lock(tx, project.id), request)
        wanted.egress = _edited(wanted.egress, request.remove_egress, added.egress, str)
        wanted.submodules = _edited(wanted.submodules, request.remove_submodules, added.submodules, repo_key)
        if request.delegates_to is not None:
            wanted.delegates_to = _ids(tx, who, request.delegates_to)
        gone, more = _ids(tx, who, request.remove_delegates_to), _ids(tx, who, request.add_delegates_to)
        wanted.delegates_to = [id for id in _edited(wanted.delegates_to, gone, more, str) if id != project.id]
        wanted.mcp = _edited(wanted.mcp, request.remove_mcp, request.add_mcp, str)
        wanted.env = _without(wanted.env, request.remove_env) | added.env
        wanted.services = _without(wanted.services, request.remove_services) | added.services
        _require_within_limits(wanted)
        if repo_key(wanted.repo) != repo_key(project.repo):
            projects.update(tx, project.id, devcontainer_file=None, devcontainer_basis=None, built_image=None)
        tx.publish(secrets.topic(project.id))  # Awake sandboxes get the new variables.
        return projects.update(tx, project.id, **{name: getattr(wanted, name) for name in ProjectSettings.model_fields})

    return await devcontainer.refresh_from_mirror(store, workspaces, await store.write(commit))


def _without(named: dict[str, _Entry], removed: list[str]) -> dict[str, _Entry]:
    return {name: entry for name, entry in named.items() if name not in removed}


def _edited(listed: list[str], removed: list[str], added: list[str], key: Callable[[str], object]) -> list[str]:
    """The list without `removed` and with `added`. An added entry replaces one that has the same `key`."""
    if not (removed or added):
        return listed
    kept = [entry for entry in listed if entry not in removed]
    result = list({key(entry): entry for entry in kept + added}.values())
    if len(result) > MOST_LINES:
        raise Invalid(
            "invalid_request", f"a project lists at most {MOST_LINES} hosts, and as many repositories and projects"
        )
    return result


async def remove(store: Store, who: Principal, project: Project) -> None:
    access.require_admin(who, "remove projects")

    def commit(tx: Tx) -> None:
        if left := sandboxes.claimed_in(tx, project.id):
            raise Conflict(
                "project_in_use", f"project {project.name} still has {len(left)} sandboxes; delete them first"
            )
        projects.remove(tx, project.id)
        users.remove_members(tx, project.id)

    await store.write(commit)


async def refs(workspaces: Workspaces, who: Principal, project: Project) -> Listing:
    """The remote's branches and tags, as they are now."""
    authorize.require_project(who, project)
    return await workspaces.mirror(project.repo).remote.list()
