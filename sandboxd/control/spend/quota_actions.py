"""Setting quotas, and pausing and resuming work."""

import time
from typing import Annotated, Self

from pydantic import ByteSize, Field, model_validator

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.auth import authorize
from sandboxd.control.auth.users import UserName
from sandboxd.control.requests import Line, Request
from sandboxd.control.spend import quotas
from sandboxd.control.trees import Trees
from sandboxd.errors import Problem
from sandboxd.gateway.server import Gateway
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.trees import budgets
from sandboxd.rules.trees.messages import tell_as_system
from sandboxd.rules.users import ADMIN, EVERYONE, scopes
from sandboxd.store import hub, projects, threads
from sandboxd.store.accounts import quotas as stored
from sandboxd.store.accounts import users
from sandboxd.store.base import Store, Tx
from sandboxd.store.trees import StoredTree

_GO_ON = "[sandboxd] An operator paused your work, and has resumed it. Go on from where you were."


class Target(Request):
    user: UserName | None = None
    project: Line | None = None

    @model_validator(mode="after")
    def _just_one(self) -> Self:
        choices = [name for name in ("user", "project", "all") if hasattr(self, name)]
        if sum(bool(getattr(self, name)) for name in choices) != 1:
            raise ValueError(f"give exactly one of {', '.join(choices)}")
        return self


class Pause(Target):
    all: bool = False


class QuotaChange(Target):
    sandboxes: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Null goes back to the configuration's default."""
    monthly_usd: Annotated[float, Field(ge=0, le=1e9)] | None = None
    storage_bytes: Annotated[ByteSize, Field(ge=0, le=2**62)] | None = None
    """Only for a user. It may be given with a unit, as in `200GiB`."""

    @model_validator(mode="after")
    def _storage_is_a_users(self) -> Self:
        if self.project and self.storage_bytes is not None:
            raise ValueError("storage is counted for each user, not for a project")
        return self


def _scope(tx: Tx, who: Principal, target: Target) -> str:
    if target.project:
        project = projects.find(tx, target.project) or authorize.project(tx, who, target.project)
        return scopes(None, project.id)[0]
    if target.user:
        return scopes(ADMIN if target.user == ADMIN else users.get(tx, target.user).id, None)[0]
    return EVERYONE


def set_quota(tx: Tx, who: Principal, change: QuotaChange) -> str:
    access.require_admin(who, "set quotas")
    scope = _scope(tx, who, change)
    if fields := change.model_dump(include={"sandboxes", "monthly_usd", "storage_bytes"}, exclude_unset=True):
        stored.put(tx, scope, **fields)
        tx.publish(hub.SANDBOXES)
    return scope


async def pause(store: Store, who: Principal, target: Pause) -> str:
    """Pause a scope.

    From the commit on, nothing in it starts or calls a model. Each replica then cuts its calls in flight.
    """
    access.require_operator(who, "pause work")

    def commit(tx: Tx) -> str:
        scope = _scope(tx, who, target)
        stored.put(tx, scope, paused_at=time.time(), paused_by=who.user)
        tx.publish(stored.PAUSES)
        return scope

    return await store.write(commit)


async def cut_paused_calls(store: Store, gateway: Gateway) -> None:
    seen: set[tuple[str, float | None]] = set()
    with store.hub.watch(stored.PAUSES) as watch:
        while True:
            paused = await store.read(stored.paused)
            current = {(account.scope, account.paused_at) for account in paused}
            for scope, _ in current - seen:
                gateway.cut(await store.read(threads.live_ids, scope))
            seen = current
            await watch.wait()


async def resume(trees: Trees, limits: LimitsConfig, who: Principal, target: Pause) -> str:
    """Lift a pause, and tell the agents whose turns it ended to go on."""
    access.require_operator(who, "resume work")

    def commit(tx: Tx) -> tuple[str, set[str]]:
        scope = _scope(tx, who, target)
        stored.put(tx, scope, paused_at=None, paused_by=None)
        return scope, threads.paused_roots(tx, scope)

    def go_on(tree: StoredTree) -> None:
        for thread in list(tree.threads.values()):
            if (thread.status, thread.reason) != ("failed", "paused") or thread.halted or budgets.spent(tree, thread):
                continue
            try:
                quotas.admit(tree.tx, limits, thread.user, thread.project_id, spends=False)
            except Problem:  # Another pause still covers it.
                continue
            tell_as_system(tree, thread, _GO_ON)

    scope, roots = await trees.store.write(commit)
    for root_id in roots:
        await trees.change(root_id, go_on)
    return scope
