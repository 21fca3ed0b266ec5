"""Brings saved work back, in two steps: a commit is checked out, and then the work is applied on top."""

import json
import logging
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import asdict, replace

from sandboxd.checkouts.snapshot import BASES, MANIFEST, Base, Part
from sandboxd.control.work import sealed_homes
from sandboxd.control.work.object_store import ObjectStore
from sandboxd.control.work.saved_work import store_of
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Problem
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.store.work import blobs, git_objects
from sandboxd.workspaces import checking_out, saving
from sandboxd.workspaces.git import read_file
from sandboxd.workspaces.remotes.remote import HEADS

logger = logging.getLogger(__name__)


async def check_out(saves: WorkStorage, link: Link, sandbox: Sandbox, source: Source, branch: str) -> str | None:
    """Checks out `source.commit`: from the remote, with its present branches, or else from the project's store.

    If neither has it, the default branch's commit stands in. Returns the commit that is checked out.
    """
    bases = await saves.store.read(git_objects.bases_of, sandbox.saved or "")
    stored = bases.checkouts.get(source.commit or "")
    mirror = saves.workspaces.mirror(source.repo)
    try:
        now = await mirror.refresh()
        commit = source.commit and await mirror.obtain(source.commit)
        if commit or not stored:
            commit = source.commit and (commit or now.trunk)
            await checking_out.place(link, mirror, replace(source, commit=commit, state=now.state), branch)
            return commit
    except Problem as problem:
        if link.closed or not (stored or bases.complete):
            raise
        logger.info("sandbox %s is rebuilt without its remote: %s", sandbox.id, problem.message)
    stored = stored or bases.checkouts.get(source.trunk or "") or []
    await saving.begin_repository(link, source.repo)
    if not stored:
        return None
    parts = [Part(base.path, base.commits[0], base.commits[0]) for base in stored]
    top = parts[0]
    top.branch, top.refs = HEADS + branch, {HEADS + branch: top.files}
    if source.branch:
        top.refs[f"refs/remotes/origin/{source.branch}"] = top.files

    async def checkout() -> AsyncIterator[bytes]:
        async for chunk in _members(store_of(saves.objects, sandbox), stored):
            yield chunk
        yield b"".join(_member(f"{number}.pack", b"") for number in range(len(parts)))
        yield _member(MANIFEST, json.dumps(list(map(asdict, parts))).encode()) + bytes(tarfile.RECORDSIZE)

    await saving.restore(link, checkout(), self_contained=True, offline=True)
    return top.files


async def apply(saves: WorkStorage, link: Link, sandbox: Sandbox) -> None:
    """Applies the saved work and conversations. Of what the work builds on, only what the sandbox lacks is sent."""
    assert sandbox.saved
    bases = await saves.store.read(git_objects.bases_of, sandbox.saved)
    lacking = await saving.lacking(link, bases.parts)
    work = with_bases(saves, sandbox, sandbox.saved, lacking)
    await saving.restore(link, work, self_contained=bases.complete)
    if sandbox.branch and not sandbox.used:
        await saving.rename_own_branch(link, sandbox.branch)
    if sandbox.saved_homes:
        homes = await sealed_homes.opened(saves.vault, sandbox, blobs.read(saves.store, sandbox.saved_homes))
        if homes:
            await saves.workspaces.restore_homes(link, homes)


async def with_bases(
    saves: WorkStorage, sandbox: Sandbox, snapshot_id: str, bases: Sequence[Base]
) -> AsyncGenerator[bytes, None]:
    """A stored snapshot, with these bases in front of its own members."""
    async for chunk in _members(store_of(saves.objects, sandbox), bases):
        yield chunk
    async for chunk in blobs.read(saves.store, snapshot_id):
        yield chunk


async def _members(store: ObjectStore, bases: Sequence[Base]) -> AsyncIterator[bytes]:
    for number, base in enumerate(bases):
        if base.commits:
            async with store.view(base.shallow) as objects:
                pack = await objects.write_pack(base.commits, ())
                yield _header(f"{number}.base", size := pack.stat().st_size)
                with pack.open("rb") as file:
                    async for chunk in read_file(file):
                        yield chunk
                yield _padding(size)
    async for oid, size, chunks in store.read_lfs({oid for base in bases for oid in base.lfs}):
        yield _header(f"{oid}.lfs", size)
        async for chunk in chunks:
            yield chunk
        yield _padding(size)
    yield _member(BASES, json.dumps(list(map(asdict, bases))).encode())


def _header(name: str, size: int) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry.tobuf(tarfile.GNU_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _member(name: str, data: bytes) -> bytes:
    return _header(name, len(data)) + data + _padding(len(data))
