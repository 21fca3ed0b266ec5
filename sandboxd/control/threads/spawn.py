"""Starts a thread: checks everything that can be checked, then commits it in one transaction."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sandboxd.control.auth import authorize
from sandboxd.control.checks import defaults, schemas
from sandboxd.control.requests import Contract, Spawn
from sandboxd.control.sandboxes import machines
from sandboxd.control.spend import quotas, storage
from sandboxd.control.threads import attachments, placement, start_point
from sandboxd.control.threads.model_choice import ModelChoice, choose_model
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.control.threads.thread_actions import check_size
from sandboxd.control.work import trust
from sandboxd.errors import Conflict, Invalid
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import caller_span, new_id
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees import attempts, messages, prompts, spawning
from sandboxd.rules.trees.scheduling import has_free_slot
from sandboxd.rules.trees.thread import EXTERNAL, SHELL, PoolEntry, Thread, Where
from sandboxd.rules.trees.tree import Tree
from sandboxd.store import idempotency, projects, sandboxes, settings, threads
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree


@dataclass(frozen=True)
class _Destination:
    """Where a new thread goes: its parent, its project, and its sandbox unless that is to be a new one."""

    parent: Thread | None
    project: Project | None
    where: Where | None
    sandbox: Sandbox | None


@dataclass(frozen=True)
class Prepared:
    """A spawn that has passed every check that needs no lock."""

    thread_id: str
    user: str
    parent: Thread | None
    fresh: placement.FreshSandbox | None
    commit: Callable[[Tx, Thread | None, str | None], list[str]]
    """Adds the thread under a parent, and perhaps to a best-of. Returns its id, or an earlier thread's and "reused"."""


@dataclass(frozen=True)
class Inherited:
    """What a fork has from the thread that it comes from."""

    thread_id: str
    start: start_point.StartPoint
    adopt: Callable[[StoredTree, Thread], None]
    """Is called once the thread has joined its tree, before its first message."""


async def spawn(
    parts: SpawnParts,
    who: Principal,
    request: Spawn,
    key: idempotency.Key | None = None,
    traceparent: str | None = None,
    inherited: Inherited | None = None,
) -> tuple[Thread, bool]:
    """Start a thread. Returns it, and whether it is an earlier one that has the request's slug or key."""
    async with storage.Carries(parts.space, who.user, request.carry) as carries:
        ready = await prepare(parts, who, request, key, traceparent, carries, inherited=inherited)
        if not isinstance(ready, Prepared):
            return ready
        return await commit_once(parts, key, lambda tx: ready.commit(tx, ready.parent, None))


async def commit_once(
    parts: SpawnParts, key: idempotency.Key | None, commit: Callable[[Tx], list[str]]
) -> tuple[Thread, bool]:
    return await parts.store.write(lambda tx: _outcome(tx, idempotency.once(tx, key, lambda: commit(tx))))


async def prepare(
    parts: SpawnParts,
    who: Principal,
    request: Spawn,
    key: idempotency.Key | None,
    traceparent: str | None,
    carries: storage.Carries,
    fresh: placement.FreshSandbox | None = None,
    inherited: Inherited | None = None,
) -> Prepared | tuple[Thread, bool]:
    """Check a request, or find the thread that already answers it. `fresh` is its sandbox, if that is planned."""
    access.require_worker(who, "start threads")
    if request.trust:
        access.require_person(who, "vouch for code with --trust")
    contract = request.contract.model_dump() if isinstance(request.contract, Contract) else request.contract
    check_size(parts.config.limits, prompts.first_message(request.prompt, contract))
    destination = await parts.store.read(_find_destination, who, request, key)
    if not isinstance(destination, _Destination):
        return destination
    if (
        destination.where == "fresh"
        and destination.parent
        and destination.parent.where == "local"
        and not destination.project
    ):
        destination = replace(
            destination, project=await start_point.project_of(parts.workspaces, parts.lender, destination.parent)
        )
    parent, project = destination.parent, destination.project
    user = parent.user if parent else who.user
    trust.check_child(
        parent, trust=request.trust, project_id=project.id if project else None, sandbox=destination.sandbox
    )

    if request.side_of and parent:
        choice = ModelChoice([PoolEntry(provider=parent.provider, model=parent.model)], thinking=parent.thinking)
    else:
        choice = await choose_model(parts.library, request, user, project, local=destination.where == "local")
    if contract and choice.entries[0]["provider"] == SHELL:
        raise Invalid("contract", "a shell thread would run a contract as commands; give it only a prompt")
    if request.attachments and not ((request.prompt or contract) and destination.where):
        raise Invalid("attachment", "attachments go with a first message; give a prompt, and a provider that runs one")
    incoming = await attachments.receive(parts.space, request.attachments)
    thread_id = inherited.thread_id if inherited else new_id("th")
    schema = None if request.answer_schema is None else await schemas.accept(request.answer_schema)
    if (schema or request.check) and destination.where is None:
        raise Invalid("external", "an external thread has no turns, so it takes no check and no schema")

    def admitted(tx: Tx, tree: Tree, above: Thread | None) -> Thread:
        thread = _draft(tree, thread_id, user, request, destination, choice, traceparent)
        thread.answer_schema, thread.check = schema, defaults.check_of(thread, request.check, choice.role, project)
        quotas.admit(tx, parts.config.limits, user, thread.project_id, spends=thread.is_agent)
        storage.admit(tx, parts.space, user)
        if above:
            spawning.check_room(tree, above, thread, by_person=who.thread is None)
        return thread

    if request.carry is True and parent and not fresh:  # Refuse before its work is packed, which may take minutes.
        await parts.trees.change(parent.root_id, lambda tree: admitted(tree.tx, tree, tree.live(parent.id)))
    if destination.where == "fresh" and not fresh:
        fresh = await placement.plan(parts, request, project, parent, carries, inherited.start if inherited else None)
    source = fresh.origin.source if fresh and not inherited and choice.entries[0]["provider"] != SHELL else None
    text = prompts.first_message(request.prompt, contract, source.introduction() if source else "")

    def commit(tx: Tx, parent: Thread | None, best_of: str | None) -> list[str]:
        if request.key:
            settings.lock_installation(tx)
            if same := threads.keyed_root(tx, user, request.key):
                with parts.trees.locked(tx, same.id) as tree:
                    messages.reopen(tree, tree.live(same.id))
                return [same.id, "reused"]
        with parts.trees.locked(tx, parent.root_id if parent else thread_id) as tree:
            above = tree.live(parent.id) if parent else None
            thread = spawning.live_child(tree, above, request.slug) if above else None
            reused = thread is not None
            if thread is None:
                thread = admitted(tx, tree, above)
                thread.best_of = best_of
                thread.restricted = any(each and each.restricted for each in (parent, fresh, destination.sandbox))
                crosses = who.thread and thread.project_id in who.projects
                thread.delegated = bool(crosses or (parent and parent.delegated))
                if fresh:
                    lineage = tree.lineage(above) if above else ()
                    held = {member.sandbox_id for member in lineage if member.sandbox_id and member.active}
                    now = has_free_slot(tree, above)
                    thread.sandbox_id = placement.provide(tx, fresh, user, ancestors=held, now=now).id
                elif destination.sandbox and sandboxes.get(tx, destination.sandbox.id, lock=True).is_being_deleted:
                    raise Conflict("sandbox_removed", f"sandbox {destination.sandbox.id} is being removed")
                spawning.join(tree, thread, above)
                if inherited:
                    inherited.adopt(tree, thread)
                if text and thread.provider != EXTERNAL:
                    incoming.tell(tree, thread, text, above if who.thread else None)
            if request.wait and who.thread:
                messages.hold(tree, thread, messages.EXPECTED, messages.HOLD_SECONDS)
        return [thread.id, "reused"] if reused else [thread.id]

    return Prepared(thread_id, user, parent, fresh, commit)


def _outcome(tx: Tx, result: list[str]) -> tuple[Thread, bool]:
    return threads.get(tx, result[0]), "reused" in result


def _find_destination(
    tx: Tx, who: Principal, request: Spawn, key: idempotency.Key | None
) -> _Destination | tuple[Thread, bool]:
    """Where the request would put its thread, or the thread that already answers it."""
    if result := idempotency.earlier(tx, key):
        return _outcome(tx, result)
    if request.side_of:
        access.require_person(who, "open a side chat")
    named_parent = request.side_of or request.parent_id or (who.thread and who.thread.id)
    parent = authorize.thread(tx, who, "spawn", named_parent) if named_parent else None
    if request.side_of and parent and not parent.is_agent:
        raise Invalid("side_chat", f"thread {parent.id} runs no model, so it has no context for a side chat")
    if request.project:
        project: Project | None = authorize.project(tx, who, request.project)
    else:
        project = projects.find(tx, parent.project_id) if parent else None

    external = (request.provider or "").strip().lower() == EXTERNAL
    if request.key and (parent or not external):
        raise Invalid("key", "only an external root takes a key; to find a child again, give it a slug")
    if external:
        access.require_person(who, "start an external thread")
        if request.where or request.sandbox_id or request.side_of:
            raise Invalid("external", "an external thread has no sandbox, and is no side chat")
        same = threads.keyed_root(tx, who.user, request.key) if request.key else None
        return (same, True) if same and not same.halted else _Destination(parent, project, None, None)
    if parent and request.slug and (child := threads.unfinished_child(tx, parent.id, request.slug)):
        return child, True

    unplaced = not (request.where or request.sandbox_id or request.side_of)
    if unplaced and parent and parent.where != "local" and project and project.id != parent.project_id:
        return _Destination(parent, project, "fresh", None)  # The parent's sandbox cannot hold another project.
    where, sandbox = placement.existing(tx, who, request, parent)
    if sandbox and where == "shared":
        if request.project and project and project.id != sandbox.project_id:
            raise Invalid("where", f"that sandbox does not hold project {project.name}; add --where fresh")
        project = projects.find(tx, sandbox.project_id)
    elif project and not access.may_use_project(who, project.id):
        project = authorize.project(tx, who, project.id)
    return _Destination(parent, project, where, sandbox)


def _draft(
    tree: Tree,
    thread_id: str,
    user: str,
    request: Spawn,
    destination: _Destination,
    choice: ModelChoice,
    traceparent: str | None,
) -> Thread:
    entry = attempts.choose(tree, user, choice.entries) if choice.pooled else choice.entries[0]
    role, parent, sandbox = choice.role, destination.parent, destination.sandbox
    job = request.contract.job if isinstance(request.contract, Contract) else request.contract
    first_line = (request.prompt or job or "").lstrip()[:80].partition("\n")[0].rstrip()
    thread = Thread(
        id=thread_id,
        root_id=thread_id,
        user=user,
        trace_id=os.urandom(16).hex(),
        created_at=time.time(),
        project_id=destination.project.id if destination.project else None,
        sandbox_id=sandbox.id if sandbox else None,
        where=destination.where,
        title=request.title or request.slug or first_line or entry["provider"],
        slug=request.slug,
        key=request.key,
        thinking=choice.thinking,
        pinned=choice.pinned,
        pool=choice.entries if choice.pooled else [],
        leaf=request.leaf,
        side=bool(request.side_of),
        budget_usd=request.budget_usd,
        timeout=request.timeout,
        repairs=request.repairs,
        **entry,
    )
    if role:
        thread.agent, thread.read_only = role.name, role.read_only
        thread.leaf |= not role.can_delegate
        thread.mcp = None if role.mcp is None else list(role.mcp)
        thread.delegates = None if role.delegates is None else list(role.delegates)
    if sandbox and destination.where == "local":
        thread.cwd = machines.folder(sandbox, request.cwd or (parent.cwd if parent else None), thread.provider)
    if caller := caller_span(traceparent):
        thread.trace_id, thread.parent_span_id = caller
    return thread
