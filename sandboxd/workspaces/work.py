"""A snapshot opened on the server, to be compared or proposed. Only its objects are read, never its settings."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sandboxd.checkouts import snapshot
from sandboxd.errors import Conflict
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.git import Git, read_file
from sandboxd.workspaces.objects import Objects, temporary
from sandboxd.workspaces.publish import pushing
from sandboxd.workspaces.publish.outgoing import EMPTY_TREE
from sandboxd.workspaces.remotes.mirror import Mirror


@dataclass(frozen=True)
class Work:
    git: Git
    repository: Path
    parts: list[snapshot.Part]
    start: str

    @property
    def changed_submodules(self) -> list[str]:
        return [part.path for part in self.parts[1:] if part.new]


Finder = Callable[[Objects, list[str]], Awaitable[None]]
"""Makes a repository see commits that the mirror lacks, as far as it can."""


@asynccontextmanager
async def open_work(
    git: Git, mirror: Mirror | None, source: Source | None, file: IO[bytes], find: Finder | None = None
) -> AsyncIterator[Work]:
    async with mirror.borrow() if mirror else temporary(git) as repository:
        parts = await asyncio.to_thread(snapshot.extract, file, str(repository))
        start, objects = parts[0].start or (source and source.commit), Objects(git, repository)
        await _require(objects, parts[0].needs, mirror, find)
        with open(snapshot.pack_of(str(repository), 0), "rb") as pack:
            await pushing.take_pack(git, repository, read_file(pack))
        if source and start and start == source.commit:
            await _require(objects, [start], mirror, find)
        yield Work(git, repository, parts, start or EMPTY_TREE)


async def _require(objects: Objects, commits: list[str], mirror: Mirror | None, find: Finder | None) -> None:
    if (missing := await objects.absent(commits)) and find:
        await find(objects, missing)
        missing = await objects.absent(missing)
    if missing and mirror:
        await mirror.refresh()
        for sha in missing:
            if not await mirror.obtain(sha):
                url = mirror.remote.url
                raise Conflict("missing_base", f"The work builds on {sha[:12]}, which {url} no longer has.")
