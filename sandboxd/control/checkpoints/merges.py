"""The server's part of `thread merge`, which itself runs in the folder that takes the work."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.control.auth import authorize, thread_tokens
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.auth.signing import Signer
from sandboxd.control.checkpoints import assembling, finding
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.requests import Line, Request, Script
from sandboxd.control.work import snapshots
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, Forbidden
from sandboxd.rules import access
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, checkpoints

_LONGEST_SECONDS = 3600


class Merge(Request):
    children: Annotated[list[Line], Field(min_length=1, max_length=100)]
    """Descendants of the thread, whose work is merged in this order."""
    check: Script | None = None
    """Must exit 0 after each. The default is the thread's own check; "" is none."""


class MergeResult(BaseModel):
    thread_id: str
    status: str
    """`merged`, `unchanged`, `conflict`, `check_failed` or `refused`. Only the first changes the folder."""
    files: list[str]
    """Those that were merged, or that conflict."""
    detail: str | None


class MergeResults(BaseModel):
    items: list[MergeResult]


async def merge(signer: Signer, lender: LinkLender, grant: ThreadGrant, request: Merge) -> MergeResults:
    """Run `thread merge` in a thread's folder, with that thread's rights. It goes on if the server is lost."""
    thread, store = grant.require("act"), lender.store
    access.require_person(grant.who, "merge through the API; an agent runs `sandboxd thread merge`")
    if thread.read_only:
        raise Forbidden("forbidden", f"thread {thread.id} is read-only, so nothing is merged into its folder")
    if thread.status == "archived":
        raise Conflict("archived", f"thread {thread.id} is archived; fork it, or use `thread merge` in a checkout")
    sandbox = await finding.sandbox_of(store, thread)
    ids = await store.read(lambda tx: [_descendant(tx, grant, id) for id in request.children])
    check = thread.check if request.check is None else request.check
    async with lender.use(sandbox) as link:
        token = thread_tokens.mint(signer, thread.id, await store.read(thread_tokens.stamp, thread))
        argv = ["sandboxd", "thread", "merge", "--json", f"--check={check or ''}", *ids]
        env = {"SANDBOXD_TOKEN": token, "SANDBOXD_PROXY_TOKEN": token, "SANDBOXD_THREAD_ID": thread.id}
        done = await link.call(
            "exec", {"argv": argv, "env": env, "proxy": "thread", "timeout": _LONGEST_SECONDS, "to_the_end": True}
        )
    try:
        return MergeResults.model_validate(json.loads(done["stdout"]))
    except (ValueError, ValidationError):
        raise Conflict("merge_failed", (done["stderr"] or done["stdout"]).strip()[-2000:]) from None


def _descendant(tx: Tx, grant: ThreadGrant, given: str) -> str:
    child = authorize.thread(tx, grant.who, "read", given)
    if grant.id not in threads.ancestors(tx, child):
        message = f"thread {child.id} is no descendant of {grant.id}, which may not read its work"
        raise Conflict("not_descendant", f"{message}; use `sandboxd thread merge` in a checkout")
    return child.id


@asynccontextmanager
async def starting_files(
    saves: WorkStorage, lender: LinkLender, grant: ThreadGrant
) -> AsyncIterator[AsyncIterator[bytes]]:
    """A snapshot of what a thread's changes are counted from, for a workspace that began from no commit."""
    store = saves.store
    await finding.sandbox_of(store, grant.require("read"))
    first = await store.read(_first_of_its_line, grant.require("read"))
    sandbox = await store.read(sandboxes.get, first.sandbox_id or "")
    began = await store.read(checkpoints.find, first.id, 0) if await store.read(_origin, first) else None
    files = (began.files if began else None) or NO_FILES
    await finding.arrived(lender, sandbox, [files])
    blob = blobs.Writer(store, sandbox.user)
    try:
        await assembling.write_snapshot(saves, sandbox, files, blob)
        await snapshots.end_tokens_in_files(store, grant)
        yield blobs.read(store, blob.id)
    finally:
        await blobs.discard(store, blob.id, sandbox.user)


def _origin(tx: Tx, thread: Thread) -> Thread | None:
    forked = events.of_types(tx, thread.id, ["thread.forked"])
    return threads.find(tx, forked[0]["from_id"]) if forked and forked[0]["type"] == "thread.forked" else None


def _first_of_its_line(tx: Tx, thread: Thread) -> Thread:
    """The thread with which this work began. A fork carries on its origin's, unless that is its parent's folder."""
    while origin := _origin(tx, thread):
        parent = threads.find(tx, thread.parent_id or "")
        if parent and parent.sandbox_id == origin.sandbox_id:
            break
        thread = origin
    return thread
