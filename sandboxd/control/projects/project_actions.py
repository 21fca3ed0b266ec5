"""Adding, listing, changing and removing projects."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypedDict, cast

from sandboxd.control.auth import authorize
from sandboxd.control.requests import MOST_LINES, NewProject, ProjectChange, ProjectSettings
from sandboxd.errors import Conflict, Invalid
from sandboxd.rules import access, host_patterns
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.store import projects, sandboxes
from sandboxd.store.accounts import users
from sandboxd.store.base import Store, Tx
from sandboxd.store.paging import Page
from sandboxd.workspaces import Workspaces, repo_key
from sandboxd.workspaces.remotes.remote import Listing


class _Settings(TypedDict, total=False):
    name: str
    repo: str
    ref: str | None
    image: str | None
    setup: str | None
    egress: list[str]
    push: bool
    web_tools: bool
    submodules: list[str]


def _clean(workspaces: Workspaces, change: ProjectSettings) -> _Settings:
    """The given fields in their stored form. A null clears a field that may be empty, and leaves any other."""
    given = change.model_dump(include=set(ProjectSettings.model_fields), exclude_unset=True)
    kept = {name: value for name, value in given.items() if value is not None or name in ("ref", "image", "setup")}
    fields = cast(_Settings, kept)
    if "repo" in fields:
        fields["repo"] = workspaces.normalize(fields["repo"])
    if "submodules" in fields:
        fields["submodules"] = list(
            {repo_key(url): url for url in map(workspaces.normalize, fields["submodules"])}.values()
        )
    if "egress" in fields:
        fields["egress"] = list(dict.fromkeys(map(host_patterns.normalize, fields["egress"])))
    return fields


async def add(store: Store, workspaces: Workspaces, who: Principal, request: NewProject) -> Project:
    access.require_admin(who, "add projects")
    fields = _clean(workspaces, request)
    last_part = fields["repo"].rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2]
    fields.setdefault("name", re.sub(r"[^A-Za-z0-9._-]+", "-", last_part).lstrip("._-")[:63] or "project")
    project = Project(id=new_id("pr"), created_at=time.time(), **fields)
    await store.write(projects.add, project)
    return project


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
    changes = _clean(workspaces, request)
    added = _clean(workspaces, ProjectSettings(egress=request.add_egress, submodules=request.add_submodules))

    def commit(tx: Tx) -> Project:
        wanted = replace(projects.lock(tx, project.id), **changes)
        lists = {
            "egress": _edited(wanted.egress, request.remove_egress, added["egress"], str),
            "submodules": _edited(wanted.submodules, request.remove_submodules, added["submodules"], repo_key),
        }
        return projects.update(tx, project.id, **changes | lists)

    return await store.write(commit)


def _edited(listed: list[str], removed: list[str], added: list[str], key: Callable[[str], object]) -> list[str]:
    """The list without `removed` and with `added`. An added entry replaces one that has the same `key`."""
    if not (removed or added):
        return listed
    kept = [entry for entry in listed if entry not in removed]
    result = list({key(entry): entry for entry in kept + added}.values())
    if len(result) > MOST_LINES:
        raise Invalid("invalid_request", f"a project lists at most {MOST_LINES} hosts, and as many submodules")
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
