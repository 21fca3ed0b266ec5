"""Keeps what a project's devcontainer.json says in step with its default branch."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sandboxd import __version__
from sandboxd.devcontainers import reading
from sandboxd.devcontainers.files import Entry, RepositoryFiles
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes.devcontainer import DevContainer
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.store import projects
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.remotes.mirror import Mirror

T = TypeVar("T")


def folder_name(repo: str) -> str:
    """What a clone of the repository would be called."""
    return repo.rstrip("/").removesuffix(".git").rstrip("/").rpartition("/")[2] or "project"


async def examine(mirror: Mirror, commit: str, look: Callable[[RepositoryFiles], T]) -> T:
    """Runs `look` on the files of a commit, off the event loop."""
    tree, loop = await mirror.git.run(mirror.path, "ls-tree", "-rlz", commit), asyncio.get_running_loop()

    def content(entry: Entry) -> bytes:
        return asyncio.run_coroutine_threadsafe(mirror.read([entry.id]), loop).result()[0]

    def run() -> T:
        entries = {}
        for facts, _, path in (line.partition("\t") for line in tree.split("\0")[:-1]):
            mode, kind, sha, size = facts.split()
            if kind == "blob":
                entries[path] = Entry(
                    "link" if mode == "120000" else "executable" if mode == "100755" else "file", int(size), sha
                )
        return look(RepositoryFiles(entries, content))

    return await asyncio.to_thread(run)


def _basis(project: Project, commit: str | None) -> str:
    """A digest of all that a reading depends on."""
    return hashlib.sha256(json.dumps([commit, project.repo, project.env, __version__]).encode()).hexdigest()[:32]


async def refresh_at(store: Store, workspaces: Workspaces, project: Project, trunk: str | None, state: str) -> Project:
    """The project with its file read from `trunk`, the default branch's commit in the remote's `state`.

    It costs nothing until that branch moves.
    """
    if not project.devcontainer or project.devcontainer_basis == _basis(project, trunk):
        return project
    mirror, found = workspaces.mirror(project.repo), DevContainer()
    trunk = (await mirror.reach(state)).trunk
    if trunk and await mirror.git.run(mirror.path, "ls-tree", trunk, "--", *reading.PLACES):
        name = folder_name(project.repo)
        found = (await examine(mirror, trunk, lambda files: reading.read(files, name, project.env))).settings
    return await store.write(projects.keep_devcontainer, project, _basis(project, trunk), found)


async def refresh_from_mirror(store: Store, workspaces: Workspaces, project: Project) -> Project:
    """As `refresh_at`, from what the mirror already holds. With nothing there, the next spawn reads the file."""
    with suppress(Problem):
        if held := workspaces.mirror(project.repo).held:
            return await refresh_at(store, workspaces, project, held.trunk, held.state)
    return project
