"""Where the commits and LFS objects that work builds on can be had: in its sandbox, or at the project's remotes."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from sandboxd.errors import NotFound, Problem, TooLarge
from sandboxd.link import remote
from sandboxd.link.session import Link
from sandboxd.workspaces.git import GitFailed, lines, read_file
from sandboxd.workspaces.objects import Objects
from sandboxd.workspaces.remotes import lfs
from sandboxd.workspaces.remotes.mirror import Mirror

# Plain git, which a sandbox with an older runner has too. $1 is a repository's path in the workspace.
_ENTER = 'cd "./$1" && [ -e .git ] && '
_PACK = _ENTER + "git cat-file --batch-check='%(rest)' | grep -v ' ' | git pack-objects --revs --stdout -q"
_SHALLOW = _ENTER + 'cat "$(git rev-parse --git-path shallow)"'
_LFS = _ENTER + '{ cat "$(git rev-parse --git-common-dir)/lfs/objects/$2" || cat "./$3"; }'


class Supplier(Protocol):
    """A place that can supply the commits and LFS objects that work builds on.

    `path` is a repository's place in the workspace. What a supplier lacks, it leaves out without a word.
    """

    async def commits(self, path: str, wanted: Collection[str], known: Collection[str], into: Objects) -> None: ...

    async def lfs(self, path: str, oid: str, name: str, size: int, into: Path) -> None: ...


class FromMirror:
    """Supplies what the project's mirror holds already. It asks no remote."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    async def commits(self, path: str, wanted: Collection[str], known: Collection[str], into: Objects) -> None:
        if not path and self._mirror.path.exists():
            into.see(self._mirror.path)

    async def lfs(self, path: str, oid: str, name: str, size: int, into: Path) -> None:
        if not path and (held := lfs.held(self._mirror, oid)):
            with held.open("rb") as file, suppress(Problem):
                await lfs.receive(read_file(file), oid, size, into)


class FromSandbox:
    def __init__(self, link: Link, limit: int, require_room: Callable[[int], None]) -> None:
        self._link, self._left, self._require_room = link, limit, require_room

    async def shallow(self, path: str) -> list[str]:
        answer = await self._link.call("exec", {"argv": ["sh", "-c", _SHALLOW, "shallow", path]})
        return sorted(set(re.findall("[0-9a-f]{40}", answer["stdout"])))

    async def commits(self, path: str, wanted: Collection[str], known: Collection[str], into: Objects) -> None:
        async def revisions() -> AsyncIterator[bytes]:
            yield lines([*(f"{sha} {sha}" for sha in wanted), *(f"{sha} ^{sha}" for sha in known)])

        pack = into.path / f"{min(wanted)}-{len(wanted)}.pack"
        if await self._download(_PACK, [path], pack, revisions()):
            with suppress(GitFailed):
                await into.adopt(pack)

    async def lfs(self, path: str, oid: str, name: str, size: int, into: Path) -> None:
        unchecked = into.with_suffix(".part")
        if await self._download(_LFS, [path, f"{oid[:2]}/{oid[2:4]}/{oid}", name], unchecked):
            with unchecked.open("rb") as file, suppress(Problem):
                await lfs.receive(read_file(file), oid, size, into)
        unchecked.unlink()

    async def _download(
        self, script: str, args: list[str], target: Path, stdin: AsyncIterator[bytes] | None = None
    ) -> bool:
        with target.open("wb") as file:

            async def write(data: bytes) -> None:
                self._left -= len(data)
                if self._left < 0:
                    raise TooLarge("too_large", "what the work builds on is too large (limits.upload)")
                self._require_room(len(data))
                file.write(data)

            return not await remote.run(self._link, ["sh", "-c", script, "base", *args], stdin=stdin, on_stdout=write)


class FromRemotes:
    def __init__(self, mirror_at: Callable[[str], Awaitable[Mirror | None]], transfers: lfs.Lfs) -> None:
        self._mirror_at, self._transfers = mirror_at, transfers
        self.silent: set[str] = set()
        """The paths whose remotes do not answer. They are not asked again."""

    async def commits(self, path: str, wanted: Collection[str], known: Collection[str], into: Objects) -> None:
        with self._noting_silence(path):
            if path not in self.silent and (mirror := await self._mirror_at(path)):
                if not all([await mirror.commit(sha) for sha in wanted]):
                    await mirror.refresh()
                    for sha in wanted:
                        await mirror.obtain(sha)
                into.see(mirror.path)

    async def lfs(self, path: str, oid: str, name: str, size: int, into: Path) -> None:
        with self._noting_silence(path), suppress(NotFound):
            if path not in self.silent and (mirror := await self._mirror_at(path)):
                await asyncio.to_thread(shutil.copyfile, await self._transfers.download(mirror, oid, size), into)

    @contextmanager
    def _noting_silence(self, path: str) -> Iterator[None]:
        try:
            yield
        except Problem:
            self.silent.add(path)
