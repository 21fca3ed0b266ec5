"""The agent definitions that a user has in a project, and a person's changes to them."""

from collections.abc import Mapping

from sandboxd.agents import DirectoryFiles, Files, Layer, Roster, SnapshotFiles
from sandboxd.control.auth import authorize
from sandboxd.control.projects import preferences
from sandboxd.control.projects.preferences import Scope
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.errors import Invalid, Problem
from sandboxd.models.catalog import Catalog
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.thinking import THINKING_LEVELS
from sandboxd.store import settings
from sandboxd.store.base import Tx
from sandboxd.store.definitions import RowFiles

PROJECT_FOLDER = ".sandboxd/agents"


async def roster(library: AgentLibrary, user: str, project: Project | None) -> Roster:
    def stored(tx: Tx) -> list[Layer]:
        return [Layer("global", _files(tx, library, "global", user)), Layer("user", _files(tx, library, "user", user))]

    layers = await library.store.read(stored)
    if project:
        files = await library.workspaces.read_folder(project.repo, PROJECT_FOLDER)
        layers.insert(1, Layer("project", SnapshotFiles(files, f"{project.name}:{PROJECT_FOLDER}/")))
    return Roster(layers)


async def roster_for(library: AgentLibrary, who: Principal, project: str | None) -> Roster:
    """The caller's roster, with that project's own agents. A thread gets its project's by default."""
    named = project or (who.thread.project_id if who.thread else None)
    return await roster(library, who.user, await library.store.read(authorize.project, who, named) if named else None)


def _files(tx: Tx, library: AgentLibrary, scope: Scope, user: str) -> Files:
    if scope == "global" and not library.store.shared:
        return DirectoryFiles(library.data_dir / "agents")
    return RowFiles(tx, preferences.stored_as(scope, user))


def _editable(tx: Tx, library: AgentLibrary, scope: Scope, user: str) -> Roster:
    """The roster whose top layer is `scope`, with other writers held off."""
    settings.lock_installation(tx)
    scopes: tuple[Scope, ...] = ("global", "user") if scope == "user" else ("global",)
    return Roster([Layer(each, _files(tx, library, each, user)) for each in scopes])


async def choices(library: AgentLibrary, who: Principal, name: str) -> dict[str, list[str]]:
    """What an override of this agent may be set to."""
    access.require_person(who, "change overrides")
    definition, _ = (await roster(library, who.user, None)).overridable(name, "model")
    await library.catalog.refresh()
    models = [model.canonical for model in library.catalog.registry()]
    return {"model": models, "reasoning": _levels(library.catalog, definition.model)}


async def override(
    library: AgentLibrary, who: Principal, name: str, field: str, value: str | None, asked: Scope | None
) -> Roster:
    """Set a bundled agent's model or reasoning, or with None reset it. Returns the caller's roster after it."""
    scope = preferences.scope_to_change(who, asked, "overrides")
    _, key = (await roster(library, who.user, None)).overridable(name, field)
    if value is not None and key == "model":
        value = await _canonical(library, value)

    def commit(tx: Tx) -> None:
        editable = _editable(tx, library, scope, who.user)
        model = editable.get(name).model
        if value is not None and key == "thinking" and value.lower() not in (levels := _levels(library.catalog, model)):
            raise Invalid("thinking", f"{model or name} has no reasoning level {value[:80]!r}; use {', '.join(levels)}")
        editable.override(name, field, value)

    await library.store.write(commit)
    return await roster(library, who.user, None)


async def save(library: AgentLibrary, who: Principal, files: Mapping[str, str], asked: Scope | None) -> list[str]:
    """Add or replace definitions and skills, all or none. Returns the agents' names."""
    scope = preferences.scope_to_change(who, asked, "agents")
    data = {name: text.encode(errors="replace") for name, text in files.items()}
    return await library.store.write(lambda tx: _editable(tx, library, scope, who.user).add(data))


async def remove(library: AgentLibrary, who: Principal, name: str, asked: Scope | None) -> None:
    scope = preferences.scope_to_change(who, asked, "agents")
    await library.store.write(lambda tx: _editable(tx, library, scope, who.user).remove(name))


async def _canonical(library: AgentLibrary, name: str) -> str:
    try:
        model = library.catalog.canonical(name)
    except Invalid:
        await library.catalog.refresh()  # It may be newer than our lists.
        model = library.catalog.canonical(name)
    if any(provider.models for provider in library.config.providers.values()):
        scoped = [known.canonical for known in library.catalog.registry()]
        if model not in scoped:
            raise Invalid("unknown_model", f"{model} is not in the scoped list; use one of {', '.join(scoped[:20])}")
    return model


def _levels(catalog: Catalog, model: str | None) -> list[str]:
    """The model's own reasoning levels where they are known, else all."""
    try:
        known = catalog.thinking(catalog.canonical(model)) if model else None
    except Problem:
        known = None
    return list(known or THINKING_LEVELS)
