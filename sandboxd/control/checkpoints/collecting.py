"""Brings a sandbox's checkpoints to the server, behind the turns that made them."""

import asyncio
import logging
import re
from contextlib import suppress
from dataclasses import replace

from sandboxd.control.checkpoints import thinning
from sandboxd.control.spend import storage
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.trees import Trees
from sandboxd.control.work import saved_work, sealed_homes
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Invalid, NoRoom, Problem, TooLarge
from sandboxd.link.session import Link
from sandboxd.rules.event_types import CHECKPOINT_ID
from sandboxd.rules.link_messages import Piece
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import checkpoints, git_objects
from sandboxd.store.work.checkpoints import StoredPiece
from sandboxd.workspaces.objects import temporary

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 60
_FLUSH_SECONDS = 30
_SMALLEST_PIECE = 40
_ROOM_FACTOR = 4
"""A piece is logged, stored and unpacked, and must never take the room that saving the same work needs."""


class Collector:
    def __init__(self, saves: WorkStorage, space: StorageSpace, trees: Trees, sandbox_id: str, link: Link) -> None:
        self._saves, self._space, self._trees, self._store = saves, space, trees, saves.store
        self._sandbox_id, self._link = sandbox_id, link
        self._stalled = False

    async def run(self) -> None:
        """Store each piece as it becomes ready, until the link ends. One that must wait stays in the sandbox."""
        done: list[str] = []
        start_over, pause = False, _RETRY_SECONDS
        while not self._link.closed:
            try:
                ready = await self._link.call("pieces", {"done": done, "start_over": start_over})
            except Problem:  # The link has ended, or the runner is from before checkpoints.
                return
            done, start_over = [], False
            try:
                for piece in ready["pieces"]:
                    try:
                        await self._take(piece)
                    except (Invalid, TooLarge, NoRoom) as refusal:
                        if not start_over:
                            await self._report(refusal)
                        start_over = True
                    done.append(piece["id"])
                self._stalled, pause = False, _RETRY_SECONDS
            except Problem as problem:
                if problem.code == "storage" and await thinning.make_room(self._saves, self._sandbox_id):
                    continue
                if not (self._stalled or self._link.closed or problem.code == "store"):
                    await self._report(problem)
                self._stalled = True
            if self._stalled or start_over or not done:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    async def flush(self) -> None:
        """Wait a while for all that has been captured to be stored."""
        with self._store.hub.watch(checkpoints.topic(self._sandbox_id)) as watch, suppress(Problem, TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while not self._stalled and await self._is_pending():
                    await watch.wait(0.05)

    async def _is_pending(self) -> bool:
        async with asyncio.timeout(2):
            return bool((await self._link.call("checkpoint", {}))["pending"])

    def _admit(self, tx: Tx, piece: Piece) -> tuple[Sandbox, StoredPiece | None] | None:
        """The sandbox and the piece's parent. None if the piece is not wanted."""
        if not re.fullmatch(CHECKPOINT_ID, piece["id"]) or not re.fullmatch(
            r"[\w-]*", piece["parent"] + piece["thread"]
        ):
            raise Invalid("bad_work", "its name is malformed")
        sandbox = sandboxes.get(tx, self._sandbox_id)
        owner = threads.find(tx, piece["thread"]) if piece["thread"] else None
        if checkpoints.piece(tx, sandbox.id, piece["id"]) or sandbox.user is None or sandbox.removal == "discard":
            return None
        if piece["thread"] and not (owner and owner.sandbox_id == sandbox.id):
            return None
        parent = checkpoints.piece(tx, sandbox.id, piece["parent"]) if piece["parent"] else None
        if piece["parent"] and not (parent and parent.thread_id == piece["thread"]):
            raise Invalid("bad_work", "the one before it is gone")
        return sandbox, parent

    async def _take(self, piece: Piece) -> None:
        if (admitted := await self._store.read(self._admit, piece)) is None:
            return
        sandbox, parent = admitted
        await storage.wait_for_room(self._space, self._link)
        self._saves.room.require(_ROOM_FACTOR * max(0, piece.get("size", 0)))
        async with storage.new_upload(self._space, sandbox.user or "") as blob:
            write = (
                await sealed_homes.sealing(self._saves.vault, sandbox, blob.write) if piece["thread"] else blob.write
            )
            stream = await self._link.open("piece", {"id": piece["id"]})
            try:
                async for chunk in stream:
                    await write(chunk)
            finally:
                stream.abort()
            if blob.size < _SMALLEST_PIECE:
                raise Invalid("bad_work", "it is empty")
            await blob.finish()
            content = "" if piece["thread"] else await self._secure(sandbox, blob.id, parent)
            stored = StoredPiece(sandbox.id, piece["id"], piece["parent"], piece["thread"], blob.id, content)
            await self._store.write(_keep, stored)

    async def _secure(self, sandbox: Sandbox, blob_id: str, parent: StoredPiece | None) -> str:
        """Store the history that a piece of files builds on, unless its parent has it. Returns its content."""
        with self._saves.room.named():
            async with temporary(self._saves.workspaces.git) as folder:
                parts = await saved_work.extract(self._saves, blob_id, folder)
        if sandbox.source or any(part.needs for part in parts):
            known = await self._store.read(git_objects.bases_of, parent.blob_id if parent else "")
            if [(base.path, base.commits) for base in known.parts] == [(part.path, part.needs) for part in parts]:
                await self._store.write(saved_work.share_bases, sandbox, blob_id, known)
            else:
                await saved_work.secure_bases(self._saves, sandbox, blob_id, parts, self._link)
        return " ".join(part.files for part in parts[:20])

    async def _report(self, problem: Problem) -> None:
        logger.info("a checkpoint of sandbox %s was not stored: %s", self._sandbox_id, problem.message)
        message = f"a checkpoint could not be stored: {problem.message}"

        def log(tx: Tx) -> None:
            if live := threads.live_in(tx, self._sandbox_id):
                last = max(live, key=lambda thread: thread.turn_at)
                with self._trees.locked(tx, last.root_id, [last.id]) as tree:
                    thread = tree.threads[last.id]
                    tree.log_reported(
                        thread, {"type": "checkpoint.failed", "message": message}, tree.now, last.turn, 500
                    )

        with suppress(Problem):
            await self._store.write(log)


def _keep(tx: Tx, piece: StoredPiece) -> None:
    """A piece that arrives after its sandbox was saved is older than that save, and must never replace it."""
    sandbox = sandboxes.get(tx, piece.sandbox_id, lock=True)
    checkpoints.add_piece(tx, replace(piece, superseded=sandbox.released), sandbox.user)
