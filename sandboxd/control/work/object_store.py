"""Each project's durable store of git and LFS objects, in the blob store. It holds a base once, and adds what is new.

Packs are numbered, and each holds only what the earlier ones lack. Of two replicas that write the same number one
wins, and the other looks again. A commit counts as stored only if it is in the history of a pack's tips, so nothing
depends on what else this server's cache may hold. Whoever uses a store pins it first, with `git_objects.pin`.
A pack or an LFS object goes once no saved work needs any of it.
"""

import asyncio
import hashlib
import logging
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sandboxd.checkouts.snapshot import Base
from sandboxd.errors import Problem
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store
from sandboxd.store.work import blobs, git_objects
from sandboxd.workspaces.git import Git, GitFailed, read_file
from sandboxd.workspaces.objects import Objects, PackCache, temporary
from sandboxd.workspaces.suppliers import Supplier

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Supply:
    """A place from which missing objects can be fetched."""

    supplier: Supplier
    user: str | None = None
    """Whose storage counts what comes from there. What a remote gives is no one's."""


class ObjectStores:
    def __init__(self, store: Store, git: Git, room: Room) -> None:
        self._store, self._git, self._room = store, git, room
        self._caches = git.home / "stored"
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._used: set[str] = set()
        self._needed: dict[str, set[str]] = {}
        """Each store's packs, and the commits that they were last found to be needed for."""

    def of(self, project_id: str) -> "ObjectStore":
        self._used.add(project_id)
        return self._open(project_id)

    def _open(self, project_id: str) -> "ObjectStore":
        cache = PackCache(self._git, self._caches / _digest([project_id]))
        return ObjectStore(self._store, self._git, self._room, project_id, cache, self._locks[project_id])

    async def remove_unneeded(self) -> None:
        idle = set(self._caches.glob("*"))
        needed = await self._store.write(git_objects.remove_unneeded)
        for project_id in needed:
            try:
                await self._prune(project_id)
            except Problem as problem:
                logger.warning("the stored history of %s cannot be pruned yet: %s", project_id, problem.message)
        needed |= self._used
        self._used = set()
        for path in idle - {self._caches / _digest([project_id]) for project_id in needed}:
            shutil.rmtree(path, ignore_errors=True)

    async def _prune(self, project_id: str) -> None:
        if (held := await self._store.read(git_objects.holdings, project_id)) is None:
            return
        used = {oid for base in held.needed for oid in base.lfs}
        unneeded = [blob_id for oid, blob_id in held.lfs.items() if oid not in used]
        # Only a change of these can free a pack, and finding that out reads the history.
        facts = {sha for base in held.needed for sha in base.commits} | {pack.blob_id for pack in held.packs}
        if facts != self._needed.get(project_id):
            unneeded += await self._open(project_id).unneeded_packs(held)
        if not unneeded or await self._store.write(git_objects.remove_some, project_id, held, unneeded):
            self._needed[project_id] = facts - set(unneeded)


@dataclass(frozen=True)
class ObjectStore:
    _store: Store
    _git: Git
    _room: Room
    _project_id: str
    _cache: PackCache
    _lock: asyncio.Lock

    @asynccontextmanager
    async def view(self, shallow: Collection[str] = ()) -> AsyncIterator[Objects]:
        """A throwaway repository that sees all that is stored."""
        async with self._lock:
            await self._catch_up()
        async with self._cache.borrow() as objects:
            objects.cut_history_at(shallow)
            yield objects

    async def lend(self, objects: Objects) -> None:
        """Lets another repository see all that is stored."""
        async with self._lock:
            if await self._catch_up():
                objects.see(self._cache.path)

    async def _catch_up(self) -> list[git_objects.Pack]:
        packs = await self._store.read(git_objects.packs, self._project_id)
        self._cache.keep_only([pack.blob_id for pack in packs])
        for pack in packs:
            if not self._cache.holds(pack.blob_id):
                self._room.require(await self._store.read(blobs.size_of, pack.blob_id))
                try:
                    await self._cache.take(pack.blob_id, blobs.read(self._store, pack.blob_id))
                except GitFailed:
                    if await self._store.read(blobs.size_of, pack.blob_id):
                        raise
                    return await self._catch_up()  # It was removed as unneeded meanwhile.
        return packs

    async def unneeded_packs(self, held: git_objects.Holdings) -> list[str]:
        """The blobs of the packs without which every base, and every other pack's history, is still whole."""
        bases: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for base in held.needed:
            bases[tuple(base.shallow)].update(base.commits)
        named = {_shallow_name(base) for base in held.needed if base.shallow}
        doubtful = [pack for pack in held.packs if pack.name not in named and bases[()].isdisjoint(pack.tips)]
        if not doubtful:
            return []
        async with self.view() as objects:
            unreached = set(await objects.beyond(_tips(doubtful), bases[()]))
        kept = held.packs
        for pack in reversed(doubtful):
            rest = [other for other in kept if other != pack]
            if unreached.issuperset(pack.tips) and await self._suffice(rest, bases):
                kept = rest
        return [pack.blob_id for pack in held.packs if pack not in kept]

    async def _suffice(self, packs: list[git_objects.Pack], bases: Mapping[tuple[str, ...], set[str]]) -> bool:
        """Whether these packs hold the whole history of `bases`, which has commits by where their history is cut."""
        async with self._cache.only([pack.blob_id for pack in packs]) as objects:
            for shallow, commits in bases.items():
                objects.cut_history_at(shallow)
                if not await objects.is_whole([*commits, *([] if shallow else _tips(packs))], ()):
                    return False
        return True

    async def add_commits(self, base: Base, supplies: Sequence[Supply]) -> bool:
        """Stores the history of the base's commits, from the first supply that has it. False if none does."""
        if not base.commits:
            return True
        async with self._cache.borrow() as objects:
            objects.cut_history_at(base.shallow)
            async with self._lock:
                packs = await self._catch_up()
            if not (wanted := await _unstored(objects, base, packs)):
                return True
            for supply in supplies:
                await supply.supplier.commits(base.path, wanted, _tips(packs), objects)
                if await objects.is_whole(wanted, _tips(packs)):
                    await self._add_pack(objects, base, supply.user)
                    return True
        return False

    async def _add_pack(self, objects: Objects, base: Base, user: str | None) -> None:
        async with self._lock:
            while wanted := await _unstored(objects, base, packs := await self._catch_up()):
                pack = await objects.write_pack(wanted, _tips(packs))
                number = packs[-1].number + 1 if packs else 0
                name, tips = (_shallow_name(base), []) if base.shallow else (f"pack-{number}", wanted)
                if blob_id := await self._add_file(name, pack, user, tips):
                    self._cache.move_in(blob_id, pack)

    async def add_lfs(self, path: str, files: dict[str, tuple[str, int]], supplies: Sequence[Supply]) -> list[str]:
        """Stores LFS objects, given as in `Contents.lfs`. Returns those that the store now holds."""
        held = set(await self._store.read(git_objects.lfs_blobs, self._project_id)) if files else set()
        for oid in files.keys() - held:
            async with temporary(self._git) as folder:
                for supply in supplies:
                    await supply.supplier.lfs(path, oid, *files[oid], folder / oid)
                    if (folder / oid).exists():
                        await self._add_file(oid, folder / oid, supply.user, None)
                        held.add(oid)
                        break
        return sorted(files.keys() & held)

    async def _add_file(self, name: str, path: Path, user: str | None, tips: list[str] | None) -> str | None:
        """Store a file under `name`, and return its blob's id. None if another has stored that name meanwhile."""
        await self._store.require_room(path.stat().st_size)
        async with blobs.Writer(self._store, user) as blob:
            with path.open("rb") as file:
                async for chunk in read_file(file):
                    await blob.write(chunk)
            added = await self._store.write(git_objects.add, self._project_id, name, await blob.finish(), user, tips)
        return blob.id if added else None

    async def read_lfs(self, oids: Collection[str]) -> AsyncIterator[tuple[str, int, AsyncIterator[bytes]]]:
        """Yield the hash, size and content of each of these LFS objects."""
        held = await self._store.read(git_objects.lfs_blobs, self._project_id) if oids else {}
        for oid in oids:
            yield oid, await self._store.read(blobs.size_of, held[oid]), blobs.read(self._store, held[oid])


def _tips(packs: list[git_objects.Pack]) -> list[str]:
    return [sha for pack in packs for sha in pack.tips]


async def _unstored(objects: Objects, base: Base, packs: list[git_objects.Pack]) -> list[str]:
    if base.shallow and any(pack.name == _shallow_name(base) for pack in packs):
        return []
    tips = _tips(packs)
    return [] if set(base.commits) <= set(tips) else await objects.beyond(base.commits, tips)


def _shallow_name(base: Base) -> str:
    """Name the pack of a shallow history after its commits. It completes no commit, so it has no tips."""
    return f"shallow-{_digest([*sorted(base.commits), 'to', *base.shallow])}"


def _digest(words: list[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]
