"""Building the image of a project's devcontainer.json, and proposing a project's settings."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from sandboxd.api.deps import ThePlane, TheProject, Who
from sandboxd.control.projects import builds, proposals

router = APIRouter()


@router.get("/projects/{id}/build")
async def plan_build(plane: ThePlane, who: Who, project: TheProject) -> builds.BuildPlan:
    """Says what the project's image would be built from. The server itself builds nothing."""
    return await builds.plan(plane.workspaces, who, project)


@router.get(
    "/projects/{id}/build/files",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-tar": {}}}},
)
async def get_build_files(
    plane: ThePlane, who: Who, project: TheProject, recipe: Annotated[str | None, Query(max_length=64)] = None
) -> StreamingResponse:
    """A tar of the folder that `devcontainer build` is to run in. With `recipe`, it fails if that is outdated."""
    return StreamingResponse(await builds.files(plane.workspaces, who, project, recipe), media_type="application/x-tar")


@router.put("/projects/{id}/build", status_code=204)
async def record_build(plane: ThePlane, who: Who, project: TheProject, body: builds.FinishedBuild) -> None:
    """Gives the built image to the project's new sandboxes."""
    await builds.record(plane.store, plane.workspaces, plane.runtime, who, project, body)


@router.post("/repositories/propose")
async def propose_settings(plane: ThePlane, who: Who, body: proposals.ProposalRequest) -> proposals.Proposal:
    """Proposes a set-up command, an image and services from a repository's files. It changes nothing."""
    return await proposals.of_repository(plane.workspaces, who, body)
