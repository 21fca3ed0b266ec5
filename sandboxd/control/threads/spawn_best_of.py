"""Gives one task to several harnesses or models, each in a copy of the caller's files. All of them start, or none."""

from dataclasses import replace

from sandboxd.control.auth import authorize
from sandboxd.control.requests import Spawn
from sandboxd.control.spend import storage
from sandboxd.control.threads import spawn
from sandboxd.control.threads.placement import FreshSandbox
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.errors import Invalid
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.store import idempotency, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs


async def spawn_best_of(
    parts: SpawnParts, who: Principal, request: Spawn, key: idempotency.Key | None, traceparent: str | None
) -> tuple[Thread, bool]:
    """Start the candidates. Returns the first, and whether it is an earlier thread with the request's slug."""
    async with storage.Carries(parts.space, who.user, request.carry) as carries:
        own, *others = await parts.store.read(_one_for_each, who, request)
        first = await spawn.prepare(parts, who, own, key, traceparent, carries)
        if not isinstance(first, spawn.Prepared):
            return first
        assert first.fresh
        rest = [
            await spawn.prepare(parts, who, each, None, traceparent, carries, await _copy(parts, first, carries))
            for each in others
        ]
        # Candidates are siblings, so a person's get a root that stands for that person.
        stand_in = Spawn(provider=EXTERNAL, project=request.project, title=request.title or "best-of")
        root = None if first.parent else await spawn.prepare(parts, who, stand_in, None, traceparent, carries)

        def commit(tx: Tx) -> list[str]:
            parent = (
                threads.get(tx, root.commit(tx, None, None)[0]) if isinstance(root, spawn.Prepared) else first.parent
            )
            result = first.commit(tx, parent, first.thread_id)
            for each in () if "reused" in result else rest:
                assert isinstance(each, spawn.Prepared)  # It has no slug and no key.
                each.commit(tx, parent, first.thread_id)
            return result

        return await spawn.commit_once(parts, key, commit)


def _one_for_each(tx: Tx, who: Principal, request: Spawn) -> list[Spawn]:
    """The request of each candidate."""
    entries = [entry.strip().partition(":") for entry in request.best_of or ()]
    if (
        request.provider
        or request.model
        or request.pool
        or any(name.lower() in ("", EXTERNAL) for name, _, _ in entries)
    ):
        raise Invalid(
            "best_of", "each entry is PROVIDER or PROVIDER:MODEL, and stands in for --provider, --model and --pool"
        )
    if request.where not in (None, "fresh") or request.sandbox_id or request.side_of or request.key:
        raise Invalid("best_of", "each candidate gets a sandbox of its own, so none can be named or shared")
    if not (request.prompt or request.contract):
        raise Invalid("best_of", "the candidates need a task; give a prompt or a contract")
    named_parent = request.parent_id or (who.thread and who.thread.id)
    parent = authorize.thread(tx, who, "spawn", named_parent) if named_parent else None
    project_id = authorize.project(tx, who, request.project).id if request.project else None
    elsewhere = (
        request.ref or request.pr or request.from_remote or (parent and project_id not in (None, parent.project_id))
    )
    carry = request.carry or bool(parent and parent.sandbox_id and not elsewhere)
    if carry is True and parent and parent.where != "local" and not parent.project_id:
        raise Invalid("no_project", "candidates are compared and merged in git, so their parent needs a project")
    shared = {"best_of": None, "where": "fresh", "carry": carry, "wait": False}
    return [
        request.model_copy(
            update={**shared, "provider": provider, "model": model or None, "slug": None if n else request.slug}
        )
        for n, (provider, _, model) in enumerate(entries)
    ]


async def _copy(parts: SpawnParts, first: spawn.Prepared, carries: storage.Carries) -> FreshSandbox:
    """The first candidate's sandbox again. Each sandbox owns the work that it starts with, so that is copied."""
    assert first.fresh
    if (carried := first.fresh.origin.carry) is None:
        return first.fresh
    async with carries.new(first.user) as blob:
        async for data in blobs.read(parts.store, carried):
            await blob.write(data)
        return replace(first.fresh, origin=replace(first.fresh.origin, carry=await blob.finish()))
