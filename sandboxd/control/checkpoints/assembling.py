"""Joins the pieces of a checkpoint into what the rest of the server reads: a snapshot, or a folder of conversations."""

import asyncio
import json
import tarfile
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from sandboxd.checkouts import snapshot
from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.checkouts.checkpoints.layers import Stack
from sandboxd.checkouts.snapshot import EMPTY_TREE, LAYER, PRIVATE, TIPS, Base, Part, packing
from sandboxd.control.work import saved_work, sealed_homes
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Invalid, NotFound
from sandboxd.link.remote import Sink
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.work import blobs, checkpoints, git_objects
from sandboxd.store.work.checkpoints import StoredPiece
from sandboxd.store.work.git_objects import Bases
from sandboxd.workspaces.git import read_file
from sandboxd.workspaces.objects import Objects

_EMPTY_PACK_BYTES = 32
_EMPTY_COMMIT = f"tree {EMPTY_TREE}\nauthor s <s> 0 +0000\ncommitter s <s> 0 +0000\n\nNo files\n".encode()


def no_checkpoint() -> NotFound:
    return NotFound(
        "no_checkpoint",
        "that checkpoint is not kept: it could not be stored (see `thread logs`), was discarded with its sandbox, or "
        "made room under the storage quota",
    )


@dataclass
class State:
    """One state of a workspace, whose objects are in a `Pool`."""

    parts: list[Part]
    tips: list[list[str]]
    private: Stack
    bases: Bases


@dataclass
class Pool:
    """A throwaway repository that holds some of a sandbox's checkpoints, and sees the project's store."""

    saves: WorkStorage
    sandbox: Sandbox
    objects: Objects
    _taken: dict[str, tuple[Path, list[Part]]] = field(default_factory=dict)
    _lfs: dict[str, Path] = field(default_factory=dict)

    async def load(self, id: str) -> State:
        private = Stack(str(self.objects.path))
        if id == NO_FILES:
            git, path = self.objects.git, self.objects.path
            commit = await git.run(path, "hash-object", "-w", "-t", "commit", "--stdin", stdin=_EMPTY_COMMIT)
            return State([Part("", commit, repository=False)], [[commit]], private, Bases([Base("")], complete=True))
        if not (chain := await self.saves.store.read(checkpoints.chain, self.sandbox.id, id)):
            raise no_checkpoint()
        try:
            for piece in chain:
                folder, parts = await self._take(piece)
                with (folder / LAYER).open("rb") as layer:
                    await asyncio.to_thread(private.add, layer)
            tips = snapshot.read_tips(str(folder), len(parts))
        except FileNotFoundError:
            raise Invalid("bad_work", "a checkpoint is damaged") from None
        bases = await self.saves.store.read(git_objects.bases_of, chain[-1].blob_id)
        self.objects.cut_history_at({commit for base in bases.parts for commit in base.shallow})
        return State(parts, tips, private, bases)

    async def _take(self, piece: StoredPiece) -> tuple[Path, list[Part]]:
        if piece.id not in self._taken:
            (folder := self.objects.path / f"piece-{piece.id}").mkdir()
            parts = await saved_work.extract(self.saves, piece.blob_id, folder)
            for pack in folder.glob("*.pack"):
                if pack.stat().st_size > _EMPTY_PACK_BYTES:
                    await self.objects.adopt(pack.rename(folder / f"{piece.id}-{pack.name}"))
            self._lfs |= {path.stem: path for path in folder.glob("*.lfs")}
            self._taken[piece.id] = folder, parts
        return self._taken[piece.id]

    async def write(self, state: State, into: Sink, *, as_piece: bool = False) -> None:
        """Write a state as a whole snapshot, or as a piece that has no parent."""
        members = {
            f"{number}.pack": await self.objects.write_pack(tips, part.needs)
            for number, (part, tips) in enumerate(zip(state.parts, state.tips, strict=True))
        }
        parts = [replace(part, lfs=[oid for oid in part.lfs if oid in self._lfs]) for part in state.parts]
        members |= {f"{oid}.lfs": self._lfs[oid] for part in parts for oid in part.lfs}
        self.saves.room.require(sum(path.stat().st_size for path in members.values()))

        def archive(output: IO[bytes]) -> None:
            with tarfile.open(fileobj=output, mode="w|") as whole, tempfile.TemporaryDirectory(dir=folder) as scratch:
                with (private := Path(scratch, "private")).open("wb") as file:
                    if as_piece:
                        state.private.flatten(file)
                    else:
                        with tarfile.open(fileobj=file, mode="w") as inner:
                            state.private.add_to(inner)
                for name, path in (members | {LAYER if as_piece else PRIVATE: private}).items():
                    whole.add(path, name)
                if as_piece:
                    packing.add_text(whole, TIPS, json.dumps(state.tips))
                packing.add_manifest(whole, parts)
            output.seek(0)

        folder = self.objects.path
        with tempfile.TemporaryFile(dir=folder) as output:
            await asyncio.to_thread(archive, output)
            async for chunk in read_file(output):
                await into(chunk)


@asynccontextmanager
async def pool(saves: WorkStorage, sandbox: Sandbox) -> AsyncIterator[Pool]:
    with saves.room.named():
        async with saved_work.store_of(saves.objects, sandbox).view() as objects:
            yield Pool(saves, sandbox, objects)


async def write_snapshot(
    saves: WorkStorage, sandbox: Sandbox, id: str, blob: blobs.Writer, *, start: bool = False
) -> Bases:
    """Make `blob` saved work that holds a checkpoint's files. With `start`, changes are counted from those files."""
    async with pool(saves, sandbox) as loaded:
        state = await loaded.load(id)
        if start:
            state.parts[0].start = state.parts[0].files
        await loaded.write(state, blob.write)
    await saves.store.write(saved_work.share_bases, sandbox, await blob.finish(), state.bases)
    return state.bases


async def write_conversations(
    saves: WorkStorage, sandbox: Sandbox, wanted: Mapping[str, tuple[str, str]], into: Sink
) -> list[str]:
    """Write conversations as a compressed tar file. `wanted` has each one's thread and piece, by its folder there.

    Returns the folders that it holds. A conversation that is gone, or sealed with a lost key, is left out.
    """
    saves.workspaces.git.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with saves.room.named(), tempfile.TemporaryDirectory(dir=saves.workspaces.git.home) as scratch:
        stacks = {}
        for folder, (thread_id, id) in wanted.items():
            chain = await saves.store.read(checkpoints.chain, sandbox.id, id, thread_id)
            if stack := await _stacked(saves, sandbox, chain, scratch):
                stacks[folder] = stack

        def archive(output: IO[bytes]) -> None:
            with tarfile.open(fileobj=output, mode="w:gz", compresslevel=1) as homes:
                for folder, stack in stacks.items():
                    stack.add_to(homes, folder)
            output.seek(0)

        if stacks:
            with tempfile.TemporaryFile(dir=scratch) as output:
                await asyncio.to_thread(archive, output)
                async for chunk in read_file(output):
                    await into(chunk)
    return list(stacks)


async def _stacked(saves: WorkStorage, sandbox: Sandbox, chain: list[StoredPiece], scratch: str) -> Stack | None:
    stack = Stack(scratch)
    for piece in chain:
        if (chunks := await sealed_homes.opened(saves.vault, sandbox, blobs.read(saves.store, piece.blob_id))) is None:
            return None
        with tempfile.TemporaryFile(dir=scratch) as layer:
            async for chunk in chunks:
                saves.room.require(len(chunk))
                layer.write(chunk)
            layer.seek(0)
            try:
                await asyncio.to_thread(stack.add, layer)
            except Invalid:
                return None
    return stack if chain else None
