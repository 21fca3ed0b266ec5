"""A thread's work, laid out for reading. Its parts together are all that a pull request would publish."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

from sandboxd.errors import Problem
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.publish.outgoing import EMPTY_TREE, NO_FILE, Outgoing, compare, readable
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS
from sandboxd.workspaces.work import Work

Part = Literal["changes", "carried", "commits"]
"""What the thread changed; what it began with beyond the remote; or both, commit by commit."""


@dataclass(frozen=True)
class ChangedFile:
    """One file of a diff. The counts of lines are None for a binary file."""

    path: str
    old_path: str | None
    added: int | None
    deleted: int | None


@dataclass(frozen=True)
class Review:
    work: Work
    outgoing: Outgoing
    fork_point: str
    """The newest thing under the thread's start that the remote has. A sandbox can move its start, but not this."""

    @classmethod
    async def of(
        cls, work: Work, mirror: Mirror | None, source: Source | None, branch: str | None, published: list[str]
    ) -> Self:
        """Lays a thread's work out for review.

        What is on the sandbox's own `branch` still counts as its work. `published` stands in for a lost remote.
        """

        def outgoing() -> Outgoing:
            refs = mirror.held.refs if mirror and mirror.held else {}
            known = [source.commit, source.trunk] if source else []
            known += [sha for name, sha in refs.items() if name != f"{HEADS}{branch}"] if refs else published
            return Outgoing(work.git, work.repository, work.parts[0].files, list(filter(None, known)))

        if work.start == EMPTY_TREE or (source and work.start == source.commit):
            return cls(work, outgoing(), work.start)
        if mirror and mirror.held is None:
            with suppress(Problem):
                await mirror.refresh()
        before = replace(outgoing(), tip=work.start)
        return cls(work, outgoing(), await before.fork_point() if await before.walk("-1") else work.start)

    @property
    def has_carried(self) -> bool:
        return self.fork_point != self.work.start

    @property
    def uncommitted(self) -> str | None:
        """The commit that only stands for what is uncommitted."""
        top = self.work.parts[0]
        return None if top.files == top.head else top.files

    def _ends(self, part: Part) -> tuple[str, str]:
        return (self.fork_point, self.work.start) if part == "carried" else (self.work.start, self.outgoing.tip)

    def text(self, part: Part, *options: str) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        git, repository = self.work.git, self.work.repository
        if part != "commits":
            return git.stream(repository, "diff", "--find-renames", *options, *self._ends(part))
        log = ("log", "--reverse", "--patch", "--cc", "--find-renames", *options, "--ignore-missing", "--stdin")
        return git.stream(repository, *log, stdin=self.outgoing.revisions)

    async def files(self, part: Literal["changes", "carried"]) -> list[ChangedFile]:
        if part == "carried" and not self.has_carried:
            return []
        async with self.text(part, "--numstat", "-z") as chunks:
            fields = iter(b"".join([chunk async for chunk in chunks]).decode(errors="replace").split("\0")[:-1])
        found = []
        for entry in fields:
            *counts, path = entry.split("\t", 2)
            old, path = (None, path) if path else (next(fields), next(fields))
            added, deleted = (None if count == "-" else int(count) for count in counts)
            found.append(ChangedFile(path, old, added, deleted))
        return found

    async def superseded(self) -> list[str]:
        """Files of which a commit holds a version that neither diff shows."""
        git, repository = self.work.git, self.work.repository
        both = [*await compare(git, repository, *self._ends("carried"))]
        both += await compare(git, repository, *self._ends("changes"))
        shown = {NO_FILE, *(change.blob for change in both), *(change.old_blob for change in both)}
        return sorted({readable(change.path) for change in await self.outgoing.changes() if change.blob not in shown})


async def version(work: Work) -> str:
    """Changes whenever the work does: twenty digits for its files, and twenty for its commits."""
    top = work.parts[0]
    return (await work.git.run(work.repository, "rev-parse", f"{top.files}^{{tree}}"))[:20] + (top.head or "")[:20]
