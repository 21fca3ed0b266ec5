"""Records whose code a new sandbox starts from, and decides which threads are restricted."""

from collections.abc import Collection
from dataclasses import replace

from sandboxd.errors import Forbidden, Problem
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.rules.trees.thread import Thread
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import pushes
from sandboxd.workspaces import Workspaces, provenance
from sandboxd.workspaces.publish.push_log import Unlogged


class StoredPushLog:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, branch: str, commits: Collection[str]) -> None:
        def add(tx: Tx) -> None:
            pusher = pushes.pushers(tx, [branch]).get(branch)
            pushes.add(tx, branch, commits, restricted=bool(pusher and pusher.restricted))

        await self._store.write(add)

    async def find(self, commits: Collection[str]) -> dict[str, bool]:
        return await self._store.read(pushes.find, commits)

    async def unlogged(self, branches: Collection[str]) -> dict[str, Unlogged]:
        def look(tx: Tx) -> dict[str, Unlogged]:
            names = set(branches) - pushes.known_branches(tx, branches)
            pushers = pushes.pushers(tx, names)
            return {name: _unlogged(pushers.get(name)) for name in names}

        return await self._store.read(look)


def _unlogged(pusher: Sandbox | None) -> Unlogged:
    if pusher is None or pusher.source is None:
        return Unlogged()
    return Unlogged(None, restricted=True) if pusher.restricted else Unlogged(pusher.source.commit)


async def judge(store: Store, workspaces: Workspaces, source: Source) -> Source:
    return await provenance.judge(workspaces.mirror(source.repo), source, StoredPushLog(store))


async def resolve(store: Store, workspaces: Workspaces, repo: str, ref: str | None, pr: str | None = None) -> Source:
    """What a ref or a pull request names now, and whose code that is."""
    return await judge(store, workspaces, await workspaces.resolve(repo, ref, pr))


def vouched(source: Source) -> Source:
    """Mark a source as vouched for by a person.

    That holds for this commit, and for no later one of its branch or pull request.
    """
    return source if source.is_trusted else replace(source, trust="vouched", base=None)


async def follow(store: Store, workspaces: Workspaces, sandbox: Sandbox, began: Source) -> Source:
    """Where a sandbox's branch is now. It stays where it began if the newer code must not have the same rights."""
    now = await resolve(store, workspaces, began.repo, began.ref, began.pr_url or None)
    if began.trust and now.commit == began.commit:
        now = replace(now, trust=began.trust, base=began.base)
    elif not now.is_trusted and (began.trust == "vouched" or (now.trust == "outside" and not sandbox.restricted)):
        return began if began.trust else await judge_stored(store, workspaces, began)
    return replace(now, carry_trusted=began.carry_trusted)


async def judge_stored(store: Store, workspaces: Workspaces, source: Source) -> Source:
    """Judges a source that was stored unjudged. Without its remote, only the default branch is known to be trusted."""
    try:
        return await judge(store, workspaces, source)
    except Problem:
        return replace(source, trust="agent", base=source.trunk)


def check_child(parent: Thread | None, *, trust: bool, project_id: str | None, sandbox: Sandbox | None) -> None:
    """Refuses a child that would take a restricted parent's work to where secrets are, whoever asks for it."""
    if not (parent and parent.restricted):
        return
    if trust:
        refusal = "--trust cannot free its children; start a thread with no parent"
    elif project_id != parent.project_id:
        refusal = "its children stay in its project"
    elif sandbox and not sandbox.restricted:
        refusal = "its children run only in its own sandbox or a fresh one"
    else:
        return
    raise Forbidden(
        "restricted", f"thread {parent.id} is restricted, since it began from an outsider's code: {refusal}"
    )
