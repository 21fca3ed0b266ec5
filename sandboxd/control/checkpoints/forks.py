"""Starts a thread in a sandbox of its own, with another thread's files and conversation."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, StringConstraints

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.checkpoints import assembling, finding
from sandboxd.control.requests import Dollars, Line, Request, Seconds, Spawn
from sandboxd.control.spend import storage
from sandboxd.control.threads import spawn
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.control.threads.start_point import StartPoint
from sandboxd.control.work import carried, saved_work, sealed_homes
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Invalid, NotFound
from sandboxd.rules import access
from sandboxd.rules.event_types import ThreadForked
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.thinking import Thinking
from sandboxd.rules.trees import history, prompts
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.store import events, idempotency, threads
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree
from sandboxd.store.work import attachments, blobs, checkpoints, git_objects
from sandboxd.store.work.checkpoints import Checkpoint


class Fork(Request):
    turn: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Start from the end of this turn. The default is the files and the conversation as they are now."""
    provider: Line | None = None
    """Another harness, which is told the conversation as text."""
    model: Line | None = None
    thinking: Thinking | None = None
    title: Annotated[str, StringConstraints(max_length=1000)] | None = None
    prompt: str | None = None
    """With none, the fork waits for a message."""
    budget_usd: Dollars | None = None
    timeout: Seconds | None = None


@dataclass(frozen=True)
class _Point:
    """What is forked."""

    files: str | None
    """None for the sandbox's saved work."""
    said: Checkpoint | None


async def fork(
    parts: SpawnParts, saves: WorkStorage, grant: ThreadGrant, request: Fork, key: idempotency.Key | None = None
) -> Thread:
    """A person's fork is a new root. A thread's is its child."""
    who, store = grant.who, parts.store
    access.require_worker(who, "start threads")
    origin = grant.require("read" if who.thread else "spawn")
    if earlier := await store.read(idempotency.earlier, key):
        return await store.read(threads.get, earlier[0])
    sandbox = await finding.sandbox_of(store, origin)
    point = await _find(parts, saves, grant, sandbox, request.turn)
    spawning = _as_spawn(origin, point.said, request)
    if spawning.provider == EXTERNAL:
        raise Invalid("external", "an external thread has no sandbox, so it cannot be a fork")
    thread_id, user = new_id("th"), who.thread.user if who.thread else who.user

    async with AsyncExitStack() as stack:
        work, homes = storage.new_upload(parts.space, user), storage.new_upload(parts.space, user)
        for blob in (work, homes):  # Unless the new sandbox has claimed them.
            stack.push_async_callback(blobs.discard, store, blob.id, user)
        if point.files:
            from_caller = bool(who.thread and who.thread.sandbox_id == sandbox.id)
            await assembling.write_snapshot(saves, sandbox, point.files, work, start=from_caller)
        else:
            await _copy_saved(saves, sandbox, work)
        resumes = False
        if point.said and point.said.conversation and point.said.provider == spawning.provider:
            wanted = {f"{thread_id}/state/": (origin.id, point.said.conversation)}
            sink = await sealed_homes.sealing(saves.vault, sandbox, homes.write)
            resumes = bool(await assembling.write_conversations(saves, sandbox, wanted, sink))
        restricted = origin.restricted or sandbox.restricted or bool(who.thread and who.thread.restricted)
        start = StartPoint(
            source=sandbox.source and replace(sandbox.source, restricted=restricted, carry_trusted=False),
            saved=work.id,
            saved_homes=await homes.finish() if resumes else None,
            restricted=restricted,
        )
        story = await store.read(_story, origin, request.turn)

        def adopt(tree: StoredTree, thread: Thread) -> None:
            thread.read_only |= origin.read_only
            thread.check, thread.answer_schema, thread.repairs = origin.check, origin.answer_schema, origin.repairs
            thread.delegated |= origin.delegated
            thread.mcp, thread.delegates = origin.mcp, origin.delegates
            carried.inherit(tree.tx, sandbox.id, thread.sandbox_id or "")
            attachments.share(tree.tx, origin.id, thread.id, _last_seq(tree.tx, origin, request.turn))
            event = ThreadForked(type="thread.forked", from_id=origin.id, from_turn=request.turn, story=story)
            if thread.is_agent and not resumes:
                tree.post(thread, "retelling", None, event)
            else:
                tree.log(thread, event)

        if sandbox.git.get("name") and sandbox.git.get("email") and user == origin.user:
            spawning = Spawn.model_validate(spawning.model_dump(exclude_unset=True) | {"git": sandbox.git})
        thread, _ = await spawn.spawn(parts, who, spawning, key, inherited=spawn.Inherited(thread_id, start, adopt))
        return thread


async def _find(
    parts: SpawnParts, saves: WorkStorage, grant: ThreadGrant, sandbox: Sandbox, turn: int | None
) -> _Point:
    if turn is not None:
        found = await finding.of_turn(parts.lender, grant, sandbox, turn)
        return _Point(found.files, found)
    said = await parts.store.read(checkpoints.latest, grant.id)
    if sandbox.state == "removed" or sandbox.released:
        if not sandbox.saved:
            raise NotFound("no_work", f"thread {grant.id} has no work: its sandbox never started, or was discarded")
        return _Point(None, said)
    async with parts.lender.use(sandbox) as link:
        files = await finding.present(saves, sandbox, link)
        said = await parts.store.read(checkpoints.latest, grant.id)
        await finding.arrived(parts.lender, sandbox, (files, said.conversation if said else None))
    return _Point(files, said)


def _as_spawn(origin: Thread, said: Checkpoint | None, request: Fork) -> Spawn:
    provider = (request.provider or (said.provider if said else origin.provider)).strip().lower()
    same = provider == origin.provider
    return Spawn(
        provider=provider,
        model=request.model or (origin.model if same else None),
        thinking=request.thinking or (origin.thinking if same else None),  # type: ignore[arg-type]
        agent=origin.agent,
        title=request.title or origin.title[:1000],
        prompt=request.prompt,
        project=origin.project_id,
        where="fresh",
        leaf=origin.leaf,
        budget_usd=request.budget_usd,
        timeout=request.timeout,
    )


async def _copy_saved(saves: WorkStorage, sandbox: Sandbox, blob: blobs.Writer) -> None:
    bases = await saves.store.read(git_objects.bases_of, sandbox.saved or "")
    async for chunk in blobs.read(saves.store, sandbox.saved or ""):
        await blob.write(chunk)
    await saves.store.write(saved_work.share_bases, sandbox, await blob.finish(), bases)


def _last_seq(tx: Tx, origin: Thread, turn: int | None) -> int:
    """The last event of the origin's log that a fork from this turn knows of."""
    if turn is None:
        return origin.last_seq
    settled = threads.turn(tx, origin.id, turn)
    return settled.last_seq if settled else 0


def _story(tx: Tx, origin: Thread, turn: int | None) -> str:
    return prompts.story(history.remembered(events.read(tx, origin.id), turn))
