"""The server's copy of one repository. It is a cache: every use starts by asking the remote."""

import asyncio
import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from sandboxd.errors import Problem
from sandboxd.tasks import TaskSet
from sandboxd.workspaces.git import Git, GitFailed, lines
from sandboxd.workspaces.remotes.git_hosts import retrying
from sandboxd.workspaces.remotes.remote import HEADS, TAGS, Listing, Remote
from sandboxd.workspaces.remotes.urls import repo_key

# Nothing is pruned: a sandbox's work may rest on a commit that the remote has since dropped.
_CONFIG = """\
[core]
	repositoryformatversion = 0
	bare = true
[gc]
	pruneExpire = never
	autoDetach = false
[uploadpack]
	allowAnySHA1InWant = true
	allowFilter = true
"""
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
_STATES_KEPT = 32
_PACKS_KEPT = 4


def create(path: Path) -> None:
    """An empty bare repository, or the missing parts of one."""
    for folder in ("objects/info", "refs"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    (path / "config").write_text(_CONFIG)
    (path / "HEAD").write_text(f"ref: {HEADS}main\n")


class Mirror:
    def __init__(self, remote: Remote, git: Git) -> None:
        self.remote, self.git = remote, git
        key = repo_key(remote.url) + (" anonymous" if remote.anonymous else "")
        self.path = git.home / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.git"
        self.held: Listing | None = None
        self._tips: dict[str, frozenset[str]] = {}  # of recent states
        self._packs: dict[tuple[frozenset[str], frozenset[str]], Path] = {}
        self._fetching, self._packing = asyncio.Lock(), asyncio.Lock()
        self._background = TaskSet()
        self._fetches = 0
        self._opened = False

    async def refresh(self) -> Listing:
        """Brings the mirror to what the remote holds now."""
        return await self.follow(await self.remote.list())

    async def follow(self, listing: Listing) -> Listing:
        """Fetches, unless the mirror already is as listed."""
        async with self._fetching:
            self._open()
            if self.held is None or self.held.state != listing.state:
                self.held = None
                try:
                    await self._fetch_listed(listing)
                except GitFailed:  # a branch was rewritten since it was listed
                    await self._fetch_listed(listing := await self.remote.list())
                self._tips[listing.state] = frozenset(listing.refs.values())
                if len(self._tips) > _STATES_KEPT:
                    del self._tips[next(iter(self._tips))]
                self.held = listing
            return self.held

    def follow_soon(self, listing: Listing) -> None:
        """Starts the fetch that a checkout will wait for. That checkout reports a failure."""

        async def follow() -> None:
            with suppress(Problem):
                await self.follow(listing)

        if not self._fetching.locked() and (self.held is None or self.held.state != listing.state):
            self._background.start(follow())

    async def reach(self, state: str) -> Listing:
        """The mirror at `state`, or at a later one if the remote has moved on."""
        async with self._fetching:
            self._open()
            if self.held and self.held.state == state:
                return self.held
        return await self.refresh()

    async def fetch(self, *refspecs: str) -> bool:
        """Fetches what is on no branch, such as a pull request. False if the remote does not have it."""
        async with self._fetching:
            try:
                await self._fetch(self.remote.url, *refspecs)
            except GitFailed:
                return False
        return True

    async def commit(self, name: str) -> str | None:
        with suppress(GitFailed):
            return await self.git.run(
                self.path, "rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
        return None

    async def obtain(self, sha: str) -> str | None:
        """The commit with this id or prefix, fetched on its own if no branch brought it."""
        found = await self.commit(sha)
        if not found and re.fullmatch("[0-9a-f]{40}", sha) and await self.fetch(sha):
            return await self.commit(sha)
        return found

    async def read(self, blobs: Iterable[str]) -> list[bytes]:
        """The contents of blobs that are known to be small."""
        output = io.BytesIO(os.fsencode(await self.git.run(self.path, "cat-file", "--batch", stdin=lines(blobs))))
        contents = []
        while header := output.readline():
            contents.append(output.read(int(header.split()[2])))
            output.read(1)
        return contents

    def tips_of(self, state: str) -> frozenset[str] | None:
        """What the branches and tags named in a recent state."""
        return self._tips.get(state)

    async def present(self, ids: Iterable[str]) -> frozenset[str]:
        """Those of these objects that the mirror has."""
        found = await self.git.run(self.path, "cat-file", "--batch-check=%(objectname)", stdin=lines(ids))
        return frozenset(line for line in found.splitlines() if " " not in line)

    @asynccontextmanager
    async def pack(self, wanted: frozenset[str], had: frozenset[str]) -> AsyncIterator[dict[str, IO[bytes]]]:
        """A pack and its index, by file name, of what a checkout lacks that `had` these commits.

        The sandbox takes both as they are. Indexing is most of what a clone costs.
        """
        with ExitStack() as files:
            async with self._packing:
                if (folder := self._packs.pop((wanted, had), None)) is None or not folder.exists():
                    folder = Path(tempfile.mkdtemp(dir=self.path / "packs"))
                    revisions = lines([*(wanted - had), *(f"^{sha}" for sha in had)])
                    options = ("--revs", "--quiet", "--delta-base-offset", "--non-empty")
                    await self.git.run(self.path, "pack-objects", *options, str(folder / "pack"), stdin=revisions)
                self._packs[wanted, had] = folder
                paths = [*folder.glob("*.pack"), *folder.glob("*.idx")]  # git sees a pack once its index is there
                opened: dict[str, IO[bytes]] = {path.name: files.enter_context(path.open("rb")) for path in paths}
                whole = [key for key in self._packs if not key[1]]
                for key in {*whole[:-1], *list(self._packs)[:-_PACKS_KEPT]}:
                    shutil.rmtree(self._packs.pop(key), ignore_errors=True)
            yield opened

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Path]:
        """A throwaway repository that sees the mirror's objects, for objects that must not enter the mirror."""
        self._open()
        async with scratch(self.path / "packs") as path:
            (path / "objects/info/alternates").write_bytes(lines([str(self.path / "objects")]))
            yield path

    async def _fetch_listed(self, listing: Listing) -> None:
        """Fetches by id, and writes the names into one file.

        Git would make a file for each name, and on a disk that ignores case `Fix-x` and `fix-x` are the same file.
        """
        if missing := set(listing.refs.values()).difference(*list(self._tips.values())[-1:]):
            await self._fetch("--stdin", self.remote.url, stdin=lines(missing))
        texts = {
            "packed-refs": [f"{sha} {name}" for name, sha in sorted(listing.refs.items())],
            "HEAD": [f"ref: {HEADS}{listing.default or 'main'}"],
        }
        for name, text in texts.items():
            (self.path / f"{name}.new").write_bytes(lines(text))
            (self.path / f"{name}.new").replace(self.path / name)
        for folder in (HEADS, TAGS):  # A file that an earlier release left would hide its line.
            shutil.rmtree(self.path / folder, ignore_errors=True)

    async def _fetch(self, *args: str, stdin: bytes = b"") -> None:
        self._open()

        async def attempt() -> None:
            try:
                await self.remote.run(self.path, *_FETCH, *args, stdin=stdin)
            except Problem:  # Git leaves the part that it got, which may be all the room that the disk had.
                for part in self.path.glob("objects/pack/tmp_*"):
                    part.unlink(missing_ok=True)
                raise

        await retrying()(attempt)
        self._fetches += 1
        if self._fetches % 50 == 0:
            self._background.start(self._tidy())

    async def _tidy(self) -> None:
        with suppress(GitFailed):
            await self.git.run(self.path, "-c", "gc.packRefs=false", "gc", "--auto", "--quiet")

    def _open(self) -> None:
        """Clears away what a killed server left, and starts anew if someone deleted the folder."""
        if not (self._opened and self.path.exists()):
            create(self.path)
            for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
                lock.unlink(missing_ok=True)
            shutil.rmtree(self.path / "packs", ignore_errors=True)
            (self.path / "packs").mkdir(exist_ok=True)
            self._tips.clear()
            self.held, self._opened = None, True

    async def close(self) -> None:
        await self._background.close()
        await self.remote.close()


@asynccontextmanager
async def scratch(parent: Path) -> AsyncIterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(dir=parent))
    try:
        create(path)
        yield path
    finally:
        await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
