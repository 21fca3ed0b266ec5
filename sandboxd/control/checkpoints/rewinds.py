"""Takes a thread's files and conversation back to the end of a turn."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterable
from contextlib import aclosing
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import assembling, finding, recording
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.requests import Request
from sandboxd.control.waiting import until
from sandboxd.control.work import restoring
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, Forbidden, NotFound, Problem, Unavailable
from sandboxd.link.session import Link
from sandboxd.rules.event_types import ThreadRewound
from sandboxd.rules.link_messages import RewindParams
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, checkpoints
from sandboxd.store.work.checkpoints import BEFORE_REWIND, Checkpoint
from sandboxd.workspaces import saving
from sandboxd.workspaces.git import read_file
from sandboxd.workspaces.in_sandbox import step

_OUTSIDE = "someone outside any turn"
_EVENT_SECONDS = 60


class Rewind(Request):
    turn: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Go back to the end of this turn; 0 is the start."""
    undo: bool = False
    """Go back to just before the thread's last rewind."""
    yes: bool = False
    """Go ahead even though that undoes edits of others."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.undo == (self.turn is not None):
            raise ValueError("give either a turn or undo")
        return self


class Rewound(BaseModel):
    to_turn: int | None
    undone: list[str]
    """The others whose edits were undone: threads by their ids, and `someone outside any turn`."""


async def rewind(saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, request: Rewind) -> Rewound:
    thread, store = grant.require("message"), saves.store
    sandbox = await finding.sandbox_of(store, thread)
    if thread.status == "archived":
        raise Conflict("archived", f"thread {thread.id} is archived; `sandboxd thread fork {thread.id}` takes it up")
    if grant.who.thread and grant.who.thread.read_only:
        raise Forbidden("forbidden", "a read-only thread may not rewind another")
    await store.read(_require_quiet, sandbox)
    if request.turn is not None:
        target = await finding.of_turn(lender, grant, sandbox, request.turn)
    elif undone := await store.read(checkpoints.find, thread.id, BEFORE_REWIND):
        await finding.arrived(lender, sandbox, (undone.files, undone.conversation))
        target = undone
    else:
        raise NotFound("no_checkpoint", f"thread {thread.id} has not been rewound, so there is nothing to undo")

    async with lender.use(sandbox) as link:
        before = await finding.present(saves, sandbox, link)
        await finding.arrived(lender, sandbox, [before])
        others = await store.read(_whose_edits, thread, target, before)
        if others and not request.yes:
            raise Conflict("undoes_others", f"this would also undo edits of {', '.join(others)}; add --yes to go ahead")
        order = RewindParams(
            id=os.urandom(12).hex(),
            thread=thread.id,
            turn=thread.turn,
            to_turn=request.turn,
            before=before,
            rules=recording.rules_for(saves.limits, sandbox),
        )
        await _send(saves, sandbox, link, order["id"], target, talks=target.provider == thread.provider)
        await store.read(_require_quiet, sandbox)
        await link.call("rewind", order)

    def logged(tx: Tx) -> ThreadRewound | None:
        found = events.of_types(tx, thread.id, ["thread.rewound"], thread.last_seq)
        return next((each for each in found if each["type"] == "thread.rewound" and each["id"] == order["id"]), None)

    if (done := await until(store, [checkpoints.topic(sandbox.id)], logged, bool, _EVENT_SECONDS)) is None:
        raise Unavailable("link_closed", "the rewind is under way; `thread logs` shows when it has ended")
    if done["failure"]:
        raise Problem(
            "rewind_failed", f"{done['failure']}\nThe files are kept: `thread rewind --undo` brings them back"
        )
    return Rewound(to_turn=request.turn, undone=others)


def _require_quiet(tx: Tx, sandbox: Sandbox) -> None:
    if working := threads.active_in(tx, sandbox.id):
        names = ", ".join(thread.id for thread in working)
        raise Conflict("busy", f"these threads are at work in that folder: {names}; wait for them, or stop them")


def _whose_edits(tx: Tx, thread: Thread, target: Checkpoint, present: str) -> list[str]:
    """Who, other than the thread, has changed the files since the target. Refuses a rewind that could not be undone."""
    pieces = checkpoints.pieces_of(tx, target.sandbox_id)
    if present != NO_FILES and present not in pieces:
        raise Conflict("checkpoint", "the present files could not be stored, so nothing was rewound; see `thread logs`")

    def content(id: str | None) -> str | None:
        return pieces[id].content if id in pieces else id

    later = [
        each for each in checkpoints.since(tx, target.sandbox_id, target.at) if each.turn not in (0, BEFORE_REWIND)
    ]
    if target.turn == BEFORE_REWIND and (rewound := checkpoints.find(tx, thread.id, checkpoints.AFTER_REWIND)):
        later.append(rewound)
    edited = {each.thread_id for each in later if content(each.start) != content(each.files)}
    others = sorted(edited - {thread.id})
    # A turn that began in the middle of another found a state that neither one ended with.
    found = {content(present), *(content(each.start) for each in later if each.turn > 0 and not each.beside)}
    left = {content(target.files), *(content(each.files) for each in later)}
    return others + [_OUTSIDE] * bool(found - left and content(present) != content(target.files))


async def _send(saves: WorkStorage, sandbox: Sandbox, link: Link, id: str, target: Checkpoint, *, talks: bool) -> None:
    """Put the target's files and conversation where the runner takes them from."""

    async def put(name: str, chunks: AsyncIterable[bytes]) -> None:
        argv = ["sh", "-c", 'mkdir -p "$1" && cat >"$1/$2"', "put", f"{saving.CHECKPOINTS}/incoming/{id}", name]
        await step(link, argv, "rewind_failed", "Cannot send the checkpoint", stdin=chunks)

    blob = blobs.Writer(saves.store, sandbox.user)
    try:
        bases = await assembling.write_snapshot(saves, sandbox, target.files or "", blob)
        async with aclosing(
            restoring.with_bases(saves, sandbox, blob.id, await saving.lacking(link, bases.parts))
        ) as work:
            await put("files", work)
    finally:
        await asyncio.shield(blobs.discard(saves.store, blob.id, sandbox.user))
    if talks and target.conversation:
        with tempfile.TemporaryFile(dir=saves.workspaces.git.home) as file:

            async def write(data: bytes) -> None:
                file.write(data)

            if await assembling.write_conversations(
                saves, sandbox, {"": (target.thread_id, target.conversation)}, write
            ):
                file.seek(0)
                await put("conversation", read_file(file))
