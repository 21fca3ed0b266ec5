"""A snapshot opened on the server, to be compared or proposed. Only its objects are read, never its settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sandboxd.client import snapshot
from sandboxd.errors import Conflict
from sandboxd.workspaces import pushing
from sandboxd.workspaces.git import Git, read_file
from sandboxd.workspaces.mirror import Mirror, scratch
from sandboxd.workspaces.outgoing import EMPTY_TREE
from sandboxd.workspaces.source import Source


@dataclass(frozen=True)
class Work:
    git: Git
    repository: Path
    parts: list[snapshot.Part]
    start: str

    @property
    def changed_submodules(self) -> list[str]:
        return [part.path for part in self.parts[1:] if part.new]


@asynccontextmanager
async def open_work(git: Git, mirror: Mirror | None, source: Source | None, file: IO[bytes]) -> AsyncIterator[Work]:
    async with mirror.borrow() if mirror else scratch(git.home / "scratch") as repository:
        parts = await asyncio.to_thread(snapshot.extract, file, str(repository))
        start = parts[0].start or (source and source.commit)
        if mirror:
            await _require(mirror, parts[0].needs)
        with open(snapshot.pack_of(str(repository), 0), "rb") as pack:
            await pushing.take_pack(git, repository, read_file(pack))
        if mirror and source and source.commit and start == source.commit:
            await mirror.obtain(source.commit)
        yield Work(git, repository, parts, start or EMPTY_TREE)


async def _require(mirror: Mirror, commits: list[str]) -> None:
    if missing := [sha for sha in commits if not await mirror.commit(sha)]:
        await mirror.refresh()
    for sha in missing:
        if not await mirror.obtain(sha):
            raise Conflict("missing_base", f"The work builds on {sha[:12]}, which {mirror.remote.url} no longer has.")
