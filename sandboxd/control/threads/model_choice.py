"""Which harness and model a thread runs, from its request, its agent definition and the pool."""

from dataclasses import dataclass, field

from sandboxd.agents import Definition, claude_agents, enforceable
from sandboxd.control.projects import preferences
from sandboxd.control.requests import Spawn
from sandboxd.control.threads import agent_definitions
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.errors import Invalid, Problem
from sandboxd.models.catalog import Catalog
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees.thread import EXTERNAL, SHELL, PoolEntry


@dataclass(frozen=True)
class ModelChoice:
    entries: list[PoolEntry]
    pooled: bool = False
    role: Definition | None = None
    thinking: str | None = None
    pinned: list[str] = field(default_factory=list)


async def choose_model(
    library: AgentLibrary, request: Spawn, user: str, project: Project | None, *, local: bool
) -> ModelChoice:
    if request.pool and (request.provider or request.model):
        raise Invalid("pool", "a pool stands in for the provider and the model; name one or the other")
    role = None
    if request.agent:
        roster = await agent_definitions.roster(library, user, project)
        role = roster.get(request.agent)
        roster.skills(role)
    provider = request.provider and request.provider.strip().lower()
    names = request.pool
    if not (names or provider or request.model or (role and _model_of(library.catalog, role, None, local))):
        names = await library.store.read(preferences.pool, user)
    entries: list[PoolEntry] = []
    refusals: list[Problem] = []
    for name in names or [""]:
        try:
            entry = (
                pool_entry(library.catalog, name, local=local)
                if name
                else _single(library.catalog, provider, request.model, role, local)
            )
            if role:
                enforceable(role, entry["provider"])
        except Problem as refusal:
            # The configured pool serves every kind of thread, so it may hold entries that this one cannot use.
            if request.pool:
                raise
            refusals.append(refusal)
        else:
            entries += [] if entry in entries else [entry]
    if not entries:
        raise refusals[0]
    pinned = [
        name for name, given in (("model", request.model or request.pool), ("thinking", request.thinking)) if given
    ]
    return ModelChoice(entries, bool(names), role, request.thinking or (role.thinking if role else None), pinned)


def pool_entry(catalog: Catalog, name: str, *, local: bool = False) -> PoolEntry:
    provider, _, model = name.strip().partition(":")
    if provider in (SHELL, EXTERNAL):
        raise Invalid("pool", f"{provider} runs no model, so it cannot be in a pool")
    return _single(catalog, provider.lower(), model or None, None, local)


def _model_of(catalog: Catalog, role: Definition, provider: str | None, local: bool) -> str | None:
    """The role's model. One that a file in `.claude/agents` names counts only where it can run."""
    if role.model and role.origins.get("model") == claude_agents.SCOPE:
        try:
            catalog.route_for(catalog.canonical(role.model), provider, need_key=not local)
        except Problem:
            return None
    return role.model


def _single(
    catalog: Catalog, provider: str | None, model: str | None, role: Definition | None, local: bool
) -> PoolEntry:
    if provider in (SHELL, EXTERNAL):
        if model:
            raise Invalid("unknown_model", f"{provider} runs no model; leave the model out")
        return PoolEntry(provider=provider, model=None)
    if provider and model:
        route = catalog.resolve(provider, model, need_key=not local)
    elif named := model or (role and _model_of(catalog, role, provider, local)):
        route = catalog.route_for(catalog.canonical(named), provider, need_key=not local)
    else:
        route = catalog.resolve(
            provider or ("claude" if local else catalog.default_provider()), None, need_key=not local
        )
        if local:  # The user's own settings choose.
            return PoolEntry(provider=route.provider, model=None)
    return PoolEntry(provider=route.provider, model=route.model)
