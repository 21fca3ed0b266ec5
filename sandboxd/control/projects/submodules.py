"""Lists a repository's submodules, and adds an upgraded project's private ones to those that it may fetch."""

import asyncio
import logging

from pydantic import BaseModel

from sandboxd.control.requests import Line, Request
from sandboxd.errors import Problem
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.store import projects
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.remotes.repository_access import Submodule

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 60


class Repository(Request):
    repo: Line
    ref: Line | None = None


class Survey(BaseModel):
    repo: str
    submodules: list[Submodule]


async def survey(workspaces: Workspaces, who: Principal, request: Repository) -> Survey:
    access.require_admin(who, "check repositories")
    repo = workspaces.normalize(request.repo)
    source = await workspaces.resolve(repo, request.ref) if request.ref else None
    return Survey(repo=repo, submodules=await workspaces.reach.survey(repo, source.commit if source else None))


async def adopt(store: Store, workspaces: Workspaces, project: Project) -> Project:
    """Add to an upgraded project, once, the private submodules that its sandboxes could fetch until now."""
    if not project.adopts_submodules:
        return project
    reach = workspaces.reach
    found = [item.repo for item in await reach.survey(project.repo, also=project.submodules) if item.private]
    if added := await store.write(projects.adopt_submodules, project.id, found):
        logger.warning("project %s keeps its private submodules: %s", project.name, ", ".join(added))
    return await store.read(projects.find, project.id) or project


async def adopt_all(store: Store, workspaces: Workspaces) -> None:
    """Run `adopt` on each upgraded project until all are done.

    It runs from the server's start, so that what is committed after the upgrade is not adopted.
    """
    while waiting := [project for project in await store.read(projects.every) if project.adopts_submodules]:
        outcomes = await asyncio.gather(
            *(adopt(store, workspaces, project) for project in waiting), return_exceptions=True
        )
        for project, outcome in zip(waiting, outcomes, strict=True):
            if isinstance(outcome, Problem):
                logger.info("cannot read the submodules of project %s yet: %s", project.name, outcome.message)
            elif isinstance(outcome, BaseException):
                raise outcome
        await asyncio.sleep(_RETRY_SECONDS)
