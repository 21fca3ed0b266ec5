"""Finds the checkpoint that a caller names, and waits for it if it is still on its way from the sandbox."""

import asyncio
import time
from collections.abc import Iterable

from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import recording
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, NotFound, Unavailable
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import sandboxes
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import checkpoints
from sandboxd.store.work.checkpoints import Checkpoint

_ARRIVAL_SECONDS = 600
_AFTER_STOP_SECONDS = 60


async def sandbox_of(store: Store, thread: Thread) -> Sandbox:
    if thread.sandbox_id is None:
        raise Conflict("no_workspace", f"thread {thread.id} has no workspace; name one of its children")
    if thread.where == "local":
        message = f"thread {thread.id} works in a folder of its user's machine, of which no checkpoint is taken"
        raise Conflict("no_workspace", f"{message}; use git there")
    return await lifecycle.wait_for_removal(store, thread.sandbox_id)


async def of_turn(lender: LinkLender, grant: ThreadGrant, sandbox: Sandbox, turn: int) -> Checkpoint:
    """The checkpoint at the end of a turn, with all its pieces on the server."""
    thread, store = grant.require("read"), lender.store
    if turn > thread.turn or thread.turn == 0:
        raise NotFound("unknown_turn", f"thread {thread.id} has had {thread.turn} turns, so there is no turn {turn}")
    if max(turn, 1) == thread.turn and thread.active:
        raise Conflict("busy", f"turn {thread.turn} of thread {thread.id} has not ended; wait for it, or stop it")
    found = await store.read(checkpoints.find, thread.id, turn)
    if found is None and max(turn, 1) == thread.turn and thread.started_at and sandbox.state == "ready":
        # A stopped turn settles before its checkpoint is taken.
        deadline = max(time.time() + 5, thread.updated_at + _AFTER_STOP_SECONDS if thread.status == "stopped" else 0)
        while time.time() < deadline:
            await asyncio.sleep(0.1)
            if found := await store.read(checkpoints.find, thread.id, turn):
                break
    if found is None or found.files is None:
        raise NotFound(
            "no_checkpoint",
            f"turn {turn} of thread {thread.id} has no checkpoint: it never ran, is from an earlier release, or "
            "`thread logs` says why none could be taken",
        )
    await arrived(lender, sandbox, (found.start, found.files, found.conversation))
    return found


async def present(saves: WorkStorage, sandbox: Sandbox, link: Link) -> str:
    """Take a checkpoint of the files as they are now. Its id stays the same until they change."""
    answer = await link.call("checkpoint", {"rules": recording.rules_for(saves.limits, sandbox)})
    return answer.get("files", "")


async def arrived(lender: LinkLender, sandbox: Sandbox, ids: Iterable[str | None]) -> None:
    """Wait until each of these pieces is stored, or is known never to come."""
    store, wanted = lender.store, {id for id in ids if id and id != NO_FILES}

    def missing(tx: Tx) -> set[str]:
        return {id for id in wanted if not checkpoints.piece(tx, sandbox.id, id)}

    with store.hub.watch(checkpoints.topic(sandbox.id)) as watch:
        if not await store.read(missing):
            return
        now = await store.read(sandboxes.get, sandbox.id)
        if now.state in ("removed", "failed") or now.released:
            return
        try:
            async with asyncio.timeout(_ARRIVAL_SECONDS), lender.use(now) as link:
                while (await store.read(missing)).intersection((await link.call("checkpoint", {}))["pending"]):
                    await watch.wait(1)
        except TimeoutError:
            raise Unavailable("checkpoint", "the checkpoint has not reached the server; see `thread logs`") from None
