"""The roster, and overrides of its bundled agents."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query
from pydantic import Base64Bytes, Field

from sandboxd.agents import Definition, Roster
from sandboxd.agents.definition import Source
from sandboxd.agents.roster import Fault
from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.projects.preferences import Scope
from sandboxd.control.requests import Line, Request
from sandboxd.control.threads import agent_definitions
from sandboxd.control.views import View

router = APIRouter()

AgentName = Annotated[str, Path(max_length=200)]
Overridable = Literal["model", "reasoning", "thinking"]


class Skill(View):
    name: str
    path: str | None
    """Null if no layer has it."""


class AgentView(View):
    name: str
    description: str
    model: str | None
    thinking: str | None
    tools: tuple[str, ...] | None
    """Null is every tool."""
    mcp: tuple[str, ...] | None
    """The MCP servers and tools that it may use. Null is all that the project has."""
    read_only: bool
    skills: list[Skill]
    delegates: tuple[str, ...] | None
    """Null is any thread."""
    kind: str
    """`bundled`, `overridden` or `custom`."""
    sources: tuple[Source, ...]
    origins: dict[str, str]
    """The scope that each declared field comes from."""
    notes: tuple[str, ...]
    """What was left out of its files, and why."""


class RosterView(View):
    items: list[AgentView]
    faults: list[Fault]


class Choices(View):
    model: list[str]
    reasoning: list[str]


class Override(Request):
    value: Line


class Upload(Request):
    files: dict[Line, str] = Field(min_length=1, max_length=500)
    """Text by name: `dba.md`, `skills/sql/SKILL.md`."""
    binary_files: dict[Line, Base64Bytes] = Field(default={}, max_length=500)
    """A skill's other files, in base64."""


class Saved(View):
    agents: list[str]
    notes: list[str]
    """What was left out of them, and why."""


def _view(roster: Roster, definition: Definition) -> AgentView:
    skills = [Skill(name=name, path=path) for name, path in roster.skill_paths(definition).items()]
    return AgentView(**{**vars(definition), "skills": skills}, kind=definition.kind)


@router.get("/agents")
async def list_agents(
    plane: ThePlane,
    who: Who,
    project: Annotated[Line | None, Query(description="Add this project's own; a thread gets its project's.")] = None,
) -> RosterView:
    roster = await agent_definitions.roster_for(plane.library, who, project)
    items = await asyncio.to_thread(lambda: [_view(roster, definition) for definition in roster.entries()])
    return RosterView(items=items, faults=roster.faults())


@router.post("/agents")
async def save_agents(plane: ThePlane, who: Who, body: Upload, scope: Scope | None = None) -> Saved:
    files = body.binary_files | {name: text.encode(errors="replace") for name, text in body.files.items()}
    saved = await agent_definitions.save(plane.library, who, files, scope)
    return Saved(agents=[each.name for each in saved], notes=[note for each in saved for note in each.notes])


@router.delete("/agents/{name}", status_code=204)
async def remove_agent(plane: ThePlane, who: Who, name: AgentName, scope: Scope | None = None) -> None:
    await agent_definitions.remove(plane.library, who, name, scope)


@router.get("/agents/{name}/overrides")
async def override_choices(plane: ThePlane, who: Who, name: AgentName) -> Choices:
    """What each field may be set to. It reads the upstreams' model lists afresh."""
    return Choices(**await agent_definitions.choices(plane.library, who, name))


@router.put("/agents/{name}/overrides/{field}")
async def set_override(
    plane: ThePlane, who: Who, name: AgentName, field: Overridable, body: Override, scope: Scope | None = None
) -> AgentView:
    roster = await agent_definitions.override(plane.library, who, name, field, body.value, scope)
    return _view(roster, roster.get(name))


@router.delete("/agents/{name}/overrides/{field}")
async def reset_override(
    plane: ThePlane, who: Who, name: AgentName, field: Overridable, scope: Scope | None = None
) -> AgentView:
    roster = await agent_definitions.override(plane.library, who, name, field, None, scope)
    return _view(roster, roster.get(name))
