"""Projects."""

from typing import Annotated

from fastapi import APIRouter, Query

from sandboxd.api.deps import Cursor, Limit, ThePlane, TheProject, Who
from sandboxd.control.environments.environment_actions import project_views
from sandboxd.control.projects import project_actions, submodules
from sandboxd.control.requests import NewProject, ProjectChange
from sandboxd.control.views import Items, ProjectView

router = APIRouter()


@router.post("/projects", status_code=201)
async def add_project(plane: ThePlane, who: Who, body: NewProject) -> ProjectView:
    project_actions.require_known_mcp(plane.config.mcp, who, body)
    return await get_project(plane, await project_actions.add(plane.store, plane.workspaces, who, body))


@router.post("/repositories/check")
async def check_repository(plane: ThePlane, who: Who, body: submodules.Repository) -> submodules.Survey:
    """Reads a repository with the server's token, and lists its submodules. It changes nothing."""
    return await submodules.survey(plane.workspaces, who, body)


@router.get("/projects")
async def list_projects(
    plane: ThePlane,
    who: Who,
    repo: Annotated[str | None, Query(max_length=1000, description="Only those of this repository.")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Items[ProjectView]:
    found = await plane.store.read(project_actions.listing, plane.workspaces, who, repo, limit, cursor)
    return Items(items=await plane.store.read(project_views, *found.items), next_cursor=found.next_cursor)


@router.get("/projects/{id}")
async def get_project(plane: ThePlane, project: TheProject) -> ProjectView:
    return (await plane.store.read(project_views, project))[0]


@router.patch("/projects/{id}")
async def change_project(plane: ThePlane, who: Who, project: TheProject, body: ProjectChange) -> ProjectView:
    project_actions.require_known_mcp(plane.config.mcp, who, body)
    return await get_project(plane, await project_actions.change(plane.store, plane.workspaces, who, project, body))


@router.delete("/projects/{id}", status_code=204)
async def remove_project(plane: ThePlane, who: Who, project: TheProject) -> None:
    await project_actions.remove(plane.store, who, project)
