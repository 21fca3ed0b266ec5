"""The agent definitions that a user has in a project, and a person's changes to them."""

from collections.abc import Mapping

from sandboxd.agents import Definition, DirectoryFiles, Files, Layer, Roster, SnapshotFiles, claude_agents
from sandboxd.agents.files import MAX_DEFINITION_BYTES, MAX_SKILL_BYTES
from sandboxd.control.auth import authorize
from sandboxd.control.projects import preferences
from sandboxd.control.projects.preferences import Scope
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.errors import Invalid, Problem, TooLarge
from sandboxd.models.catalog import Catalog
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.thinking import THINKING_LEVELS
from sandboxd.store import settings
from sandboxd.store.base import Tx
from sandboxd.store.definitions import RowFiles

PROJECT_FOLDER = ".sandboxd/agents"
_MOST_CLAUDE_FILES = 1000
_BROKEN_BELOW = "{} cannot be used until its global file is fixed; see `sandboxd subagents agents`"


async def roster(library: AgentLibrary, user: str, project: Project | None) -> Roster:
    def stored(tx: Tx) -> list[Layer]:
        return [Layer("global", _files(tx, library, "global", user)), Layer("user", _files(tx, library, "user", user))]

    layers = await library.store.read(stored)
    if project:
        files = await library.workspaces.read_folder(project.repo, PROJECT_FOLDER, MAX_SKILL_BYTES)
        layers.insert(1, Layer("project", SnapshotFiles(files, f"{project.name}:{PROJECT_FOLDER}/")))
    if project and project.agent_config:
        layers.insert(0, await _claude_layer(library, project))
    return Roster(layers)


async def _claude_layer(library: AgentLibrary, project: Project) -> Layer:
    """The repository's `.claude/agents`. A folder past the limits must not cost the project its other agents."""
    folder = claude_agents.FOLDER
    try:
        files = await library.workspaces.read_folder(
            project.repo, folder, MAX_DEFINITION_BYTES, most_files=_MOST_CLAUDE_FILES, ask_remote=False
        )
    except TooLarge as error:
        return Layer(claude_agents.SCOPE, SnapshotFiles({}, f"{project.name}:{folder}/"), error.message)
    return Layer(claude_agents.SCOPE, SnapshotFiles(files, f"{project.name}:{folder}/"))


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


async def save(
    library: AgentLibrary, who: Principal, files: Mapping[str, bytes], asked: Scope | None
) -> list[Definition]:
    """Add or replace definitions and skills, all or none. Returns the agents as they now are."""
    scope = preferences.scope_to_change(who, asked, "agents")

    def commit(tx: Tx) -> list[Definition]:
        editable = _editable(tx, library, scope, who.user)
        names = editable.add(files)
        usable = {definition.name: definition for definition in editable.entries()}
        return [usable.get(name) or Definition(name, notes=(_BROKEN_BELOW.format(name),)) for name in names]

    return await library.store.write(commit)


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
