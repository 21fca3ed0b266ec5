"""Prepared environments."""

from fastapi import APIRouter

from sandboxd.api.deps import ThePlane, TheProject, Who
from sandboxd.control.environments import environment_actions
from sandboxd.control.environments.environment_actions import EnvironmentView

router = APIRouter()


@router.get("/projects/{id}/environment")
async def get_environment(plane: ThePlane, who: Who, project: TheProject) -> EnvironmentView:
    """The state of the environment that was last built or cloned, with its set-up's log."""
    return await plane.store.read(environment_actions.show, who, project)


@router.delete("/projects/{id}/environment", status_code=204)
async def reset_environment(plane: ThePlane, who: Who, project: TheProject) -> None:
    """Drops the project's environments, so that set-up next runs from nothing. Existing sandboxes keep their files."""
    await plane.store.write(environment_actions.reset, who, project)
