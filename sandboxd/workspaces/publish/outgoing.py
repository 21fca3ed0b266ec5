"""What a push would publish: the commits that the remote lacks, read from the objects and not from a sandbox's word."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from sandboxd.checkouts.snapshot import EMPTY_TREE as EMPTY_TREE
from sandboxd.workspaces.git import Git, lines

NO_FILE = "0" * 40
_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_LARGEST_POINTER = 1024
_RAW = ("-r", "-z", "--raw", "--no-renames")
_NAMED = 10


@dataclass(frozen=True)
class Commit:
    id: str
    author: str
    subject: str

    def __str__(self) -> str:
        return f'{self.id[:12]} "{self.subject}" by {self.author}'


class Change(NamedTuple):
    """One file in one commit. A side where it does not exist is `NO_FILE`."""

    commit: str
    path: str
    blob: str
    old_blob: str
    old_mode: str


@dataclass(frozen=True)
class Outgoing:
    git: Git
    repository: Path
    tip: str
    published: Sequence[str]
    """Commits that the remote has. Those that the repository lacks are passed over."""

    def beyond(self, commit: str | None) -> Self:
        return replace(self, published=[*self.published, commit]) if commit else self

    @property
    def revisions(self) -> bytes:
        """The range, for the standard input of `--ignore-missing --stdin`."""
        return lines([self.tip, *(f"^{sha}" for sha in self.published)])

    async def walk(self, *options: str) -> list[str]:
        """The lines of `git rev-list`."""
        command = ("rev-list", *options, "--ignore-missing", "--stdin")
        return (await self.git.run(self.repository, *command, stdin=self.revisions)).splitlines()

    async def commits(self, *options: str) -> list[Commit]:
        """The commits that would be published, newest first."""
        command = ("log", "-z", "--format=%H%x00%an%x00%s", *options, "--ignore-missing", "--stdin")
        fields = readable(await self.git.run(self.repository, *command, stdin=self.revisions)).split("\0")
        return [Commit(*(text[:200] for text in fields[at : at + 3])) for at in range(0, len(fields) - 2, 3)]

    async def changes(self) -> list[Change]:
        """What each commit changes. A merge changes only what differs from all of its parents."""
        command = ("diff-tree", "--stdin", "--root", "-c", *_RAW)
        return parse_changes(await self.git.run(self.repository, *command, stdin=lines(await self.walk())))

    async def fork_point(self) -> str:
        """The newest published commit under the tip, or the empty tree."""
        edges = [line[1:] for line in await self.walk("--boundary") if line.startswith("-")]
        return await self.git.run(self.repository, "merge-base", self.tip, *edges[:100]) if edges else EMPTY_TREE

    async def lfs(self) -> set[str]:
        """The LFS objects that the commits point to."""
        return await lfs_pointers(self.git, self.repository, (change.blob for change in await self.changes()))


async def compare(git: Git, repository: Path, old: str, new: str) -> list[Change]:
    return parse_changes(await git.run(repository, "diff-tree", *_RAW, old, new))


def parse_changes(raw: str) -> list[Change]:
    """Reads `git diff-tree -z --raw`, where a file has one colon, mode and id for each parent, and then its own."""
    found, commit, fields = [], "", iter(raw.split("\0"))
    for field in fields:
        if not field.startswith(":"):
            commit = field
            continue
        words = field.lstrip(":").split(" ")
        found.append(Change(commit, next(fields), words[-2], words[len(words) // 2], words[0]))
    return found


async def lfs_pointers(git: Git, repository: Path, blobs: Iterable[str]) -> set[str]:
    facts = map(str.split, (await git.run(repository, "cat-file", "--batch-check", stdin=lines({*blobs}))).splitlines())
    small = [fact[0] for fact in facts if fact[1] == "blob" and int(fact[2]) < _LARGEST_POINTER]
    return set(_POINTER.findall(await git.run(repository, "cat-file", "--batch", stdin=lines(small))))


def readable(text: str) -> str:
    """Git's text, with a replacement character for each byte that is no UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def some(items: Sequence[object]) -> str:
    """The first of a list, for a message."""
    return ", ".join(map(str, items[:_NAMED])) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")
