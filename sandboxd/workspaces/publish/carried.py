"""Uncommitted files that were carried into a sandbox. Nobody chose to publish them, so a push needs a yes."""

import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandboxd.workspaces.git import Git
from sandboxd.workspaces.publish import likeness
from sandboxd.workspaces.publish.outgoing import EMPTY_TREE, NO_FILE, Change, Outgoing, compare, lfs_pointers, readable

_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


@dataclass(frozen=True)
class Carried:
    """What was uncommitted in one carry. Every field is plain JSON."""

    head: str | None
    """The commit that it lay on."""
    files: dict[str, list[str]]
    """The blobs of each path: as it was on disk, and as it was staged."""
    blobs: list[str]
    """Those whose content is new, and so gives the file away under any name."""
    lfs: list[str]
    samples: list[likeness.Sample] = field(default_factory=list)
    """They give a file away under any name also once it is edited."""


@dataclass(frozen=True)
class Hold:
    """One carry, as it bears on one sandbox."""

    carried: Carried
    personal: bool
    """It came from a person's machine, so an agent's yes is not enough."""
    received: bool
    """The sandbox started with these files, so they count by name too, however they were edited since."""


async def read(git: Git, repository: Path, head: str | None, states: Collection[str]) -> Carried:
    """Reads what was uncommitted in a carry. `states` are commits of what was on disk and what was staged."""
    changes = [change for state in states for change in await compare(git, repository, head or EMPTY_TREE, state)]
    files: dict[str, list[str]] = {}
    for change in changes:
        files.setdefault(readable(change.path), []).append(change.blob)
    new = {change.blob for change in changes} - {NO_FILE, _EMPTY_BLOB, *(change.old_blob for change in changes)}
    samples = await likeness.samples(git, repository, [change for change in set(changes) if change.blob in new])
    return Carried(head, files, sorted(new), sorted(await lfs_pointers(git, repository, new)), samples)


async def read_from_start(git: Git, repository: Path, start: str) -> Carried | None:
    """The carry that a thread's start stands for, if it is the commit that a snapshot makes of uncommitted files."""
    facts = await git.run(repository, "log", "-1", "--format=%P%n%s", start, "--") if start != EMPTY_TREE else ""
    head, _, subject = facts.partition("\n")
    return await read(git, repository, head[:40] or None, [start]) if subject == "Uncommitted changes" else None


@dataclass(frozen=True)
class Holds:
    """All that one sandbox may not publish unasked."""

    each: Sequence[Hold] = ()
    approved: frozenset[str] = frozenset()
    """The paths that have had their yes."""

    @property
    def personal(self) -> "Holds":
        return replace(self, each=[hold for hold in self.each if hold.personal])

    @property
    def lfs(self) -> set[str]:
        return {oid for hold in self.each for oid in hold.carried.lfs}

    async def changes(self, outgoing: Outgoing) -> list[Change]:
        """The changes that would publish a held file, also where a later commit removes it again."""
        found: list[Change] = []
        for hold in self.each:
            names, blobs = hold.carried.files if hold.received else {}, set(hold.carried.blobs)
            if names or blobs:
                changes = await outgoing.beyond(hold.carried.head).changes()
                known = {change for change in changes if change.blob in blobs or readable(change.path) in names}
                others = [change for change in changes if change not in known]
                found += known | await likeness.alike(outgoing.git, outgoing.repository, others, hold.carried.samples)
        return [change for change in found if readable(change.path) not in self.approved]

    async def paths(self, outgoing: Outgoing) -> list[str]:
        return sorted({readable(change.path) for change in await self.changes(outgoing)})

    async def leave_out(self, outgoing: Outgoing) -> Outgoing:
        """The same commits, as if the held files had never been carried. A file that the thread changed since stays.

        The same input makes the same commits, so a pull request that is updated moves forward.
        """
        carries = [hold.carried for hold in self.each]
        versions = {(path, blob) for carry in carries for path, blobs in carry.files.items() for blob in blobs}
        new = {blob for carry in carries for blob in carry.blobs}

        def as_carried(change: Change) -> bool:
            path = readable(change.path)
            return path not in self.approved and (change.blob in new or (path, change.blob) in versions)

        affected = {change.commit for change in await self.changes(outgoing)}
        git, repository, made = outgoing.git, outgoing.repository, dict[str, str]()
        for commit, *old_parents in map(str.split, await outgoing.walk("--parents", "--topo-order", "--reverse")):
            parents = [made.get(parent, parent) for parent in old_parents]
            if commit not in affected and parents == old_parents:
                continue
            changes = await compare(git, repository, parents[0] if parents else EMPTY_TREE, commit)
            undone = list(filter(as_carried, changes))
            if len(parents) == 1 and undone == changes:
                made[commit] = parents[0]
            else:
                made[commit] = await _rewrite(git, repository, commit, parents, undone)
        return replace(outgoing, tip=made.get(outgoing.tip, outgoing.tip))


async def _rewrite(git: Git, repository: Path, commit: str, parents: list[str], undone: list[Change]) -> str:
    with tempfile.TemporaryDirectory(dir=repository) as folder:
        env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
        entries = os.fsencode("".join(f"{each.old_mode} {each.old_blob}\t{each.path}\0" for each in undone))
        await git.run(repository, "read-tree", commit, env=env)
        await git.run(repository, "update-index", "-z", "--index-info", stdin=entries, env=env)
        tree = await git.run(repository, "write-tree", env=env)
    header, _, message = (await git.run(repository, "cat-file", "commit", commit)).partition("\n\n")
    kept = [line for line in header.split("\n") if line.startswith(("author ", "committer ", "encoding "))]
    text = "\n".join([f"tree {tree}", *(f"parent {parent}" for parent in parents), *kept, "", message, ""])
    return await git.run(repository, "hash-object", "-w", "-t", "commit", "--stdin", stdin=os.fsencode(text))
