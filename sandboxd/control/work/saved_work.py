"""Saves a sandbox's work with all that it builds on, so that it needs no remote and no mirror ever after."""

import asyncio
import io
import logging
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandboxd.checkouts import snapshot
from sandboxd.checkouts.snapshot import Base, Part
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.work import sealed_homes
from sandboxd.control.work.object_store import ObjectStore, ObjectStores, Supply
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, Problem
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import projects, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, git_objects
from sandboxd.store.work.git_objects import Bases
from sandboxd.workspaces import GitGrant
from sandboxd.workspaces.objects import Objects, temporary, tips_of
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.suppliers import FromMirror, FromRemotes, FromSandbox

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 10
_LONGEST_RETRY_SECONDS = 24 * 3600


def _store_id(sandbox: Sandbox) -> str:
    """The id of the object store that a sandbox's saves use: its project's, or with no project its user's.

    Restricted sandboxes have a store apart, since the project's holds private submodules that a restore would hand out.
    """
    if sandbox.restricted:
        return f"restricted:{sandbox.project_id}"
    return sandbox.project_id or f"user:{sandbox.user}"


def store_of(objects: ObjectStores, sandbox: Sandbox) -> ObjectStore:
    return objects.of(_store_id(sandbox))


async def save(saves: WorkStorage, link: Link, sandbox: Sandbox) -> None:
    """Save its work, and its conversations too if a message could still reach one of them. No quota holds it back."""
    async with (
        durable_copy(saves, link, sandbox) as work,
        blobs.Writer(saves.store, sandbox.user, saves.limits.upload) as homes,
    ):
        if talking := await saves.store.read(threads.live_in, sandbox.id):
            await saves.workspaces.save_homes(link, await sealed_homes.sealing(saves.vault, sandbox, homes.write))
        await saves.store.write(lifecycle.record_saved, sandbox, work, await homes.finish() if talking else None)


@asynccontextmanager
async def durable_copy(saves: WorkStorage, link: Link, sandbox: Sandbox) -> AsyncIterator[str]:
    """The blob of a snapshot that is proved to restore from the store alone. It goes again, unless it is claimed."""
    async with blobs.Writer(saves.store, sandbox.user, saves.limits.upload) as work:
        await saves.workspaces.save(link, sandbox.source, work.write)
        if gap := await secure(saves, sandbox, await work.finish(), link):
            raise Conflict("missing_base", gap)
        yield work.id
    await blobs.discard(saves.store, work.id, sandbox.user)


async def secure(saves: WorkStorage, sandbox: Sandbox, snapshot_id: str, link: Link | None = None) -> str | None:
    """Stores what a snapshot builds on, and proves the two whole. Returns what is missing, if anything is."""
    await saves.store.write(git_objects.pin, _store_id(sandbox), snapshot_id)
    with saves.room.named():
        async with temporary(saves.workspaces.git) as folder:
            parts = await extract(saves, snapshot_id, folder)
            securing = _Securing(saves, sandbox, link)
            bases = await securing.run(parts, folder)
    await saves.store.write(git_objects.record_bases, snapshot_id, bases)
    return "; ".join(securing.gaps) or None


async def secure_bases(saves: WorkStorage, sandbox: Sandbox, blob_id: str, parts: Sequence[Part], link: Link) -> None:
    """Stores what a piece of a checkpoint builds on, as far as that can be had."""
    await saves.store.write(git_objects.pin, _store_id(sandbox), blob_id)
    with saves.room.named():
        bases = await _Securing(saves, sandbox, link).run(parts, None)
    await saves.store.write(git_objects.record_bases, blob_id, bases)


def share_bases(tx: Tx, sandbox: Sandbox, blob_id: str, bases: Bases) -> None:
    """Records that a blob builds on bases which another of the sandbox's blobs has secured."""
    if bases.checkouts or any(base.commits or base.lfs for base in bases.parts):
        git_objects.pin(tx, _store_id(sandbox), blob_id)
        git_objects.record_bases(tx, blob_id, bases)


async def extract(saves: WorkStorage, blob_id: str, folder: Path) -> list[Part]:
    saves.room.require(await saves.store.read(blobs.size_of, blob_id))
    stream = _Blocking(blobs.read(saves.store, blob_id), asyncio.get_running_loop())
    return await asyncio.to_thread(snapshot.extract, io.BufferedReader(stream), str(folder))


async def secure_older_saves(saves: WorkStorage) -> None:
    """Store the bases of work that was saved without them, while a mirror or a remote still has them."""
    pause = _RETRY_SECONDS
    while True:
        for sandbox in await saves.store.read(git_objects.not_durable):
            try:
                gap = await secure(saves, sandbox, sandbox.saved or "")
            except Problem as problem:
                gap = problem.message
            if gap:
                logger.warning("the saved work of sandbox %s still depends on a remote: %s", sandbox.id, gap)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_RETRY_SECONDS)


@dataclass
class _Securing:
    """Gathers the bases of one snapshot: from the project's mirror, or else the sandbox, or else the remotes."""

    saves: WorkStorage
    sandbox: Sandbox
    link: Link | None
    gaps: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        workspaces = self.saves.workspaces
        self._source, self._store = self.sandbox.source, store_of(self.saves.objects, self.sandbox)
        self._inside = self.link and FromSandbox(self.link, self.saves.limits.upload, self.saves.room.require)
        self._remotes = FromRemotes(self._mirror_at, workspaces.lfs)
        self._supplies = [Supply(FromMirror(workspaces.mirror(self._source.repo)))] if self._source else []
        self._supplies += [Supply(self._inside, self.sandbox.user)] if self._inside else []
        self._supplies.append(Supply(self._remotes))
        self._shallow: dict[str, list[str]] = {}
        self._submodules: dict[str, str] | None = None

    async def run(self, parts: Sequence[Part], folder: Path | None) -> Bases:
        """`folder` has the parts' packs, unless they are not whole by themselves."""
        bases = Bases()
        source = self._source
        for commit in dict.fromkeys(filter(None, (source.trunk, source.base, source.commit) if source else ())):
            if checkout := await self._checkout("", commit):
                bases.checkouts[commit] = checkout
        for number, part in enumerate(parts):
            bases.parts.append(await self._part(part, folder and Path(snapshot.pack_of(str(folder), number))))
        if self._remotes.silent and not self.link:  # An LFS file may be there only.
            self.gaps.append("a remote does not answer")
        bases.complete = not self.gaps
        bases.published = await self._published(parts[0].start)
        return bases

    async def _published(self, start: str | None) -> list[str]:
        """The merged commits that the remote is known to have.

        A diff with no remote must not take them for carried work.
        """
        source, workspaces = self._source, self.saves.workspaces
        earlier = (await self.saves.store.read(git_objects.bases_of, self.sandbox.saved or "")).published
        if not (source and start) or start in (source.commit, *earlier):
            return earlier
        mirror = workspaces.mirror(source.repo)
        tip = mirror.held.branches.get(source.branch or "") if mirror.held else None
        return [start] if tip and not await Objects(workspaces.git, mirror.path).beyond([start], [tip]) else earlier

    async def _base(self, path: str, commits: list[str]) -> Base:
        if path not in self._shallow:
            self._shallow[path] = await self._inside.shallow(path) if self._inside else []
        return Base(path, commits, self._shallow[path])

    async def _checkout(self, path: str, commit: str) -> list[Base]:
        """A commit and its submodules' commits, as far as they can be had. The work itself does not need them."""
        if not await self._store.add_commits(base := await self._base(path, [commit]), self._supplies):
            return []
        async with self._store.view() as objects:
            contents = await objects.contents(commit)
        base.lfs = await self._store.add_lfs(path, contents.lfs, self._supplies)
        found = [base]
        for folder, pinned in contents.submodules.items():
            if snapshot.is_inside(folder):
                found += await self._checkout(posixpath.join(path, folder), pinned)
        return found

    async def _part(self, part: Part, pack: Path | None) -> Base:
        base, place = await self._base(part.path, part.needs), part.path or "the workspace"
        if not await self._store.add_commits(base, self._supplies):
            self.gaps.append(f"the history that {place} builds on ({min(part.needs)[:12]}) is nowhere whole")
            return Base(part.path)
        files: dict[str, tuple[str, int]] = {}
        async with self._store.view(base.shallow) as objects:
            if pack:
                await objects.adopt(pack)
                if not await objects.is_whole(tips_of(part), part.needs):
                    self.gaps.append(f"the repository of {place} lacks some of its objects")
                    return base
            for commit in await objects.present(tips_of(part) if pack else part.needs):
                files |= (await objects.contents(commit)).lfs
        own = set(part.lfs)
        base.lfs = await self._store.add_lfs(part.path, {o: files[o] for o in files.keys() - own}, self._supplies)
        return base

    async def _mirror_at(self, path: str) -> Mirror | None:
        """The mirror of the repository at this path, if the project may fetch it.

        A sandbox that is still there has all the submodules that matter.
        """
        workspaces, source = self.saves.workspaces, self._source
        if source is None or not path:
            return workspaces.mirror(source.repo) if source else None
        project = None if self.link else await self.saves.store.read(projects.find, self.sandbox.project_id)
        if project is None:
            return None
        if self._submodules is None:
            self._submodules = {}
            with suppress(Problem):
                listed = await workspaces.reach.survey(source.repo, source.commit)
                self._submodules = {submodule.path: submodule.repo for submodule in listed}
        url = self._submodules.get(path)
        return await workspaces.reach.find(GitGrant(source.repo, project.submodules), url) if url else None


class _Blocking(io.RawIOBase):
    """Lets a thread read what the event loop streams."""

    def __init__(self, chunks: AsyncIterator[bytes], loop: asyncio.AbstractEventLoop) -> None:
        self._chunks, self._loop, self._rest = chunks, loop, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        async def more() -> bytes:
            return await anext(self._chunks, b"")

        self._rest = self._rest or memoryview(asyncio.run_coroutine_threadsafe(more(), self._loop).result(120))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
