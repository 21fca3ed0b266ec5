"""What a fresh workspace starts from."""

from dataclasses import dataclass

from sandboxd.control.plane import Plane
from sandboxd.control.requests import NewSandbox, Spawn
from sandboxd.errors import Invalid
from sandboxd.model.sandbox import Project
from sandboxd.model.thread import Thread
from sandboxd.workspaces import Source


@dataclass(frozen=True)
class Origin:
    source: Source | None = None
    carry: str | None = None
    """An unclaimed blob of the sandbox's user."""


async def origin(plane: Plane, request: NewSandbox, project: Project | None, parent: Thread | None) -> Origin:
    spawn = request if isinstance(request, Spawn) else Spawn()
    if project is None:
        if request.ref or spawn.pr or spawn.carry:
            raise Invalid(
                "no_project", "a ref, a pull request or carried work needs a project; name one with --project"
            )
        return Origin()
    pr = None if spawn.pr is None else str(spawn.pr)
    source = await plane.workspaces.resolve(project.repo, request.ref or project.ref, pr)
    return Origin(source, spawn.carry if isinstance(spawn.carry, str) else None)
