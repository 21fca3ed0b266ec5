"""A snapshot opened on the server, to be compared or proposed. Only its objects are read, never its settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sandboxd.client import snapshot
from sandboxd.errors import Conflict
from sandboxd.workspaces import pushing
from sandboxd.workspaces.git import Git, read_file
from sandboxd.workspaces.mirror import Mirror, scratch
from sandboxd.workspaces.source import Source

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class Work:
    git: Git
    repository: Path
    parts: list[snapshot.Part]
    start: str

    def diff(self, *options: str) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self.git.stream(self.repository, "diff", "--find-renames", *options, self.start, self.parts[0].files)

    async def files(self) -> list[dict[str, Any]]:
        """The counts of lines are None for a binary file."""
        async with self.diff("--numstat", "-z") as chunks:
            fields = iter(b"".join([chunk async for chunk in chunks]).decode(errors="replace").split("\0")[:-1])
        found = []
        for entry in fields:
            *counts, path = entry.split("\t", 2)
            old, path = (None, path) if path else (next(fields), next(fields))
            added, deleted = (None if count == "-" else int(count) for count in counts)
            found.append({"path": path, "old_path": old, "added": added, "deleted": deleted})
        return found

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
        yield Work(git, repository, parts, start or _EMPTY_TREE)


async def _require(mirror: Mirror, commits: list[str]) -> None:
    if missing := [sha for sha in commits if not await mirror.commit(sha)]:
        await mirror.refresh()
    for sha in missing:
        if not await mirror.obtain(sha):
            raise Conflict("missing_base", f"The work builds on {sha[:12]}, which {mirror.remote.url} no longer has.")
