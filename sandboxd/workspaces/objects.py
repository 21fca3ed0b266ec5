"""Git's side of a project's object store: the server's copy of its packs, and throwaway repositories that see them."""

import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sandboxd.checkouts.snapshot import Part
from sandboxd.workspaces.git import Git, GitFailed, lines
from sandboxd.workspaces.remotes.mirror import create, scratch

_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})\nsize ([0-9]{1,12})$", re.MULTILINE)
_POINTER_SIZES = range(100, 1024)
_PACK = ("pack-objects", "--revs", "--quiet", "--delta-base-offset")


@dataclass
class Contents:
    """What a commit's tree refers to, and does not hold."""

    submodules: dict[str, str] = field(default_factory=dict)
    """Their commits, by path."""
    lfs: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The path and size of each LFS object, by its hash."""


@dataclass(frozen=True)
class Objects:
    """A throwaway bare repository."""

    git: Git
    path: Path

    def see(self, repository: Path) -> None:
        with (self.path / "objects/info/alternates").open("ab") as file:
            file.write(lines([str(repository / "objects")]))

    def cut_history_at(self, commits: Collection[str]) -> None:
        if commits:
            (self.path / "shallow").write_bytes(lines(commits))
        else:
            (self.path / "shallow").unlink(missing_ok=True)

    async def adopt(self, pack: Path) -> None:
        """Moves a pack file in, which takes no more room."""
        (self.path / "objects/pack").mkdir(exist_ok=True)
        await self.git.run(self.path, "index-pack", str(pack.replace(self.path / "objects/pack" / f"own-{pack.name}")))

    async def present(self, commits: Iterable[str]) -> list[str]:
        asked = lines(f"{sha}^{{commit}} {sha}" for sha in commits)
        found = await self.git.run(self.path, "cat-file", "--batch-check=%(rest)", stdin=asked)
        return [line for line in found.splitlines() if " " not in line]

    async def absent(self, commits: Collection[str]) -> list[str]:
        return sorted(set(commits) - set(await self.present(commits))) if commits else []

    async def beyond(self, commits: Collection[str], tips: Collection[str]) -> list[str]:
        """Those of the commits that are not in the history of `tips`."""
        here = await self.present(commits)
        try:
            walked = await self.git.run(self.path, "rev-list", "--stdin", stdin=_range(here, tips))
        except GitFailed:  # One of them lacks a parent.
            return sorted(commits)
        return sorted(set(commits) - (set(here) - set(walked.split())))

    async def is_whole(self, wanted: Iterable[str], known: Iterable[str]) -> bool:
        """Whether all is here that `wanted` adds to the history of `known`."""
        try:
            await self.git.run(self.path, "rev-list", "--objects", "--quiet", "--stdin", stdin=_range(wanted, known))
        except GitFailed:
            return False
        return True

    async def write_pack(self, commits: Iterable[str], tips: Collection[str]) -> Path:
        """A pack of what `commits` add to `tips`, with its index beside it."""
        known = [*tips, *(f"{sha}^{{tree}}" for sha in tips)]  # Or the files of an amended commit would count as new.
        name = await self.git.run(self.path, *_PACK, str(self.path / "pack"), stdin=_range(commits, known))
        return self.path / f"pack-{name}.pack"

    async def contents(self, commit: str) -> Contents:
        found, small, uses_lfs = Contents(), {}, False
        for entry in (await self.git.run(self.path, "ls-tree", "-rlz", commit)).split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            _, kind, sha, size = facts.split()
            uses_lfs |= os.path.basename(path) == ".gitattributes"
            if kind == "commit":
                found.submodules[path] = sha
            elif size.isdigit() and int(size) in _POINTER_SIZES:
                small[sha] = path
        if uses_lfs and small:
            texts = await self.git.run(self.path, "cat-file", "--batch=%(objectname) blob", stdin=lines(small))
            pieces = re.split(r"(?m)^([0-9a-f]{40}) blob\n", texts)[1:]
            for sha, text in zip(pieces[::2], pieces[1::2], strict=True):
                if sha in small and text.startswith("version https://") and (pointer := _POINTER.search(text)):
                    found.lfs[pointer[1]] = small[sha], int(pointer[2])
        return found


def tips_of(part: Part) -> list[str]:
    """Everything that a restore of the part names."""
    named = (part.files, part.head, part.index, *part.refs.values(), *(sha for sha, _ in part.stash))
    return sorted(set(filter(None, named)))


def _range(wanted: Iterable[str], known: Iterable[str]) -> bytes:
    return lines([*wanted, *(f"^{sha}" for sha in known)])


class PackCache:
    """This server's copy of one project's stored packs. It may be deleted at any time."""

    def __init__(self, git: Git, path: Path) -> None:
        self._git, self.path = git, path

    def _files(self, blob_id: str) -> tuple[Path, Path]:
        """The pack, and the index by which git knows that it is there."""
        pack = self.path / f"objects/pack/pack-{blob_id}.pack"
        return pack, pack.with_suffix(".idx")

    def holds(self, blob_id: str) -> bool:
        return self._files(blob_id)[1].exists()

    async def take(self, blob_id: str, pack: AsyncIterable[bytes]) -> None:
        async with temporary(self._git) as folder:
            await self._git.run(folder, "index-pack", "--stdin", str(folder / "taken.pack"), stdin=pack)
            self.move_in(blob_id, folder / "taken.pack")

    def move_in(self, blob_id: str, pack: Path) -> None:
        create(self.path)
        (self.path / "objects/pack").mkdir(exist_ok=True)
        for file, target in zip((pack, pack.with_suffix(".idx")), self._files(blob_id), strict=True):
            file.replace(target)

    def keep_only(self, blob_ids: Collection[str]) -> None:
        kept = {file for blob_id in blob_ids for file in self._files(blob_id)}
        for file in sorted(set(self.path.glob("objects/pack/*")) - kept):
            file.unlink()

    @asynccontextmanager
    async def only(self, blob_ids: Collection[str]) -> AsyncIterator[Objects]:
        """A throwaway repository that sees just these packs."""
        async with temporary(self._git) as path:
            (path / "objects/pack").mkdir(exist_ok=True)
            for file in (file for blob_id in blob_ids for file in self._files(blob_id)):
                (path / "objects/pack" / file.name).symlink_to(file)
            yield Objects(self._git, path)

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Objects]:
        if not (self.path / "objects").exists():
            create(self.path)
        async with temporary(self._git) as path:
            objects = Objects(self._git, path)
            objects.see(self.path)
            yield objects


def temporary(git: Git) -> AbstractAsyncContextManager[Path]:
    """An empty bare repository on the data folder's disk. Other files may be put in it too."""
    return scratch(git.home / "scratch")
