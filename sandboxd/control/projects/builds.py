"""The server's part of `project build`: it hands out what to build from, and records the result.

The build itself runs on the administrator's machine, since it runs a repository's steps as root.
"""

import tarfile
from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from sandboxd.control.projects import devcontainer
from sandboxd.control.requests import Argument, Line, Request
from sandboxd.devcontainers import reading, recipe
from sandboxd.devcontainers.files import Entry, RepositoryFiles
from sandboxd.errors import Conflict, Invalid, Problem
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.devcontainer import build_name, is_build_of
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.runtimes import Runtime
from sandboxd.store import projects
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.remotes.mirror import Mirror

_BATCH_BYTES = 8 * 2**20
_BATCH_FILES = 2000
_Files = dict[str, Entry | recipe.Link | bytes]


class BuildPlan(BaseModel):
    commit: str
    """Where the default branch is."""
    recipe: str
    """A digest of what the image is built from."""
    config: str
    """The path of the devcontainer.json, in the repository and among the builder's files."""
    name: str
    """What the image's name must end with, before its tag."""
    parents: list[str]
    """The images that the build starts from, copies from or mounts."""


class FinishedBuild(Request):
    image: Line
    recipe: Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")]
    """As the plan gave it."""
    metadata: Annotated[Argument, StringConstraints(max_length=200_000)] = ""
    """The image's label `devcontainer.metadata`."""


async def plan(workspaces: Workspaces, who: Principal, project: Project) -> BuildPlan:
    return (await _prepare(workspaces, who, project))[0]


async def files(workspaces: Workspaces, who: Principal, project: Project, digest: str | None) -> AsyncIterator[bytes]:
    """The builder's files, as a tar stream."""
    planned, made = await _prepare(workspaces, who, project)
    if digest not in (None, planned.recipe):
        raise Conflict("recipe_changed", f"{planned.config} has just changed; build again")
    return _tar(workspaces.mirror(project.repo), made)


async def record(
    store: Store, workspaces: Workspaces, runtime: Runtime, who: Principal, project: Project, build: FinishedBuild
) -> None:
    """Makes a built image the one that the project's new sandboxes get."""
    access.require_admin(who, "build images")
    if not is_build_of(project.id, build.image):
        name = build_name(project.id)
        raise Invalid("invalid_request", f"the image must be called {name}:TAG, so that no repository can name it")
    built = reading.built_image(build.image, build.recipe, build.metadata, devcontainer.folder_name(project.repo))
    try:
        await runtime.check(build.image)
    except Problem as problem:
        fix = "" if "/" in build.image else " If the server uses another engine, build with --push REGISTRY."
        raise Conflict(problem.code, f"the server cannot use the image: {problem.message}{fix}") from None
    changed = await store.write(lambda tx: projects.update(tx, project.id, built_image=built))
    await devcontainer.refresh_from_mirror(store, workspaces, changed)


async def _prepare(workspaces: Workspaces, who: Principal, project: Project) -> tuple[BuildPlan, _Files]:
    access.require_admin(who, "build images")
    if not project.devcontainer or project.image:
        fix = '--image ""' if project.devcontainer else "--devcontainer"
        advice = f"run `sandboxd project set {project.name} {fix}` first"
        raise Conflict("nothing_to_build", f"project {project.name} takes no image from a devcontainer.json; {advice}")
    mirror = workspaces.mirror(project.repo)
    if not (commit := (await mirror.refresh()).trunk):
        raise Conflict("nothing_to_build", f"{project.repo} has no default branch")

    def look(found: RepositoryFiles) -> tuple[BuildPlan, _Files]:
        read = reading.read(found, devcontainer.folder_name(project.repo), project.env)
        if read.settings.error:
            raise Invalid("devcontainer", read.settings.error)
        if not (read.recipe and read.settings.recipe):
            path = read.settings.path
            cause = f"{path} names no Dockerfile and no feature" if path else "its repository has no devcontainer.json"
            raise Conflict("nothing_to_build", f"project {project.name} needs no build: {cause}")
        name, config = build_name(project.id), read.recipe.config
        planned = BuildPlan(
            commit=commit, recipe=read.settings.recipe, config=config, name=name, parents=read.recipe.parents
        )
        return planned, recipe.builder_files(read.recipe, found)

    return await devcontainer.examine(mirror, commit, look)


async def _tar(mirror: Mirror, made: _Files) -> AsyncIterator[bytes]:
    """Not `git archive`, which would obey the repository's `export-ignore`."""
    batch: dict[str, Entry] = {}
    size = 0

    async def flushed() -> bytes:
        contents = await mirror.read(entry.id for entry in batch.values())
        pairs = zip(batch.items(), contents, strict=True)
        return b"".join(_member(path, content, entry.kind == "executable") for (path, entry), content in pairs)

    for path, item in made.items():
        if not isinstance(item, Entry):
            yield _member(path, item)
            continue
        batch[path], size = item, size + item.size
        if size > _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield await flushed()
            batch, size = {}, 0
    yield await flushed() + bytes(2 * tarfile.BLOCKSIZE)


def _member(path: str, content: bytes | recipe.Link, executable: bool = False) -> bytes:
    header = tarfile.TarInfo(path)
    if isinstance(content, recipe.Link):
        header.type, header.linkname = tarfile.SYMTYPE, content.target
        return header.tobuf()
    header.size, header.mode = len(content), 0o755 if executable else 0o644
    return header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)
