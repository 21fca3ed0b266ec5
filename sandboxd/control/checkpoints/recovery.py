"""After a volume is lost, makes a sandbox's last checkpoints its saved work, from which it is then rebuilt."""

import logging

from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.control.checkpoints import assembling
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.work import sealed_homes
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Invalid, NotFound
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import threads
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, checkpoints
from sandboxd.workspaces.git import GitFailed

logger = logging.getLogger(__name__)


def conversation_of(tx: Tx, sandbox_id: str, thread_id: str) -> str | None:
    """The piece of a thread's conversation as it stands, or else as it last reached the server."""
    latest = checkpoints.latest(tx, thread_id)
    if latest is None or latest.conversation is None:
        return None
    stored = checkpoints.pieces_of(tx, sandbox_id, thread_id)
    return latest.conversation if latest.conversation in stored else max(stored, default=None)


def _newer_than_saved(tx: Tx, sandbox: Sandbox) -> tuple[str | None, dict[str, tuple[str, str]]] | None:
    if not checkpoints.can_rebuild(tx, sandbox):
        return None
    files = [id for id, piece in checkpoints.pieces_of(tx, sandbox.id).items() if not piece.superseded]
    said = {thread.id: conversation_of(tx, sandbox.id, thread.id) for thread in threads.live_in(tx, sandbox.id)}
    return max(files, default=None), {f"{id}/state/": (id, piece) for id, piece in said.items() if piece}


async def recover(saves: WorkStorage, sandbox: Sandbox) -> None:
    """Do nothing unless the sandbox is on a new volume, and has checkpoints that are newer than its saved work."""
    if sandbox.kind != "cloud" or sandbox.prepared or not sandbox.used:
        return
    if (newer := await saves.store.read(_newer_than_saved, sandbox)) is None:
        return
    files, conversations = newer
    try:
        async with blobs.Writer(saves.store, sandbox.user) as work, blobs.Writer(saves.store, sandbox.user) as homes:
            await assembling.write_snapshot(saves, sandbox, files or NO_FILES, work)
            sink = await sealed_homes.sealing(saves.vault, sandbox, homes.write)
            talking = await assembling.write_conversations(saves, sandbox, conversations, sink)
            await saves.store.write(lifecycle.record_saved, sandbox, work.id, await homes.finish() if talking else None)
    except (Invalid, NotFound, GitFailed) as problem:  # A damaged checkpoint must not keep the sandbox down.
        logger.warning("sandbox %s cannot be rebuilt from its checkpoints: %s", sandbox.id, problem.message)
