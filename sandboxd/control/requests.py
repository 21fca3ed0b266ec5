"""What a caller may ask for when it starts a thread or a sandbox, or defines a project."""

import re
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
)

from sandboxd.rules import variables
from sandboxd.rules.access import Principal
from sandboxd.rules.attachments import MOST_FILES
from sandboxd.rules.mcp_tools import ENTRY_PATTERN
from sandboxd.rules.sandboxes import services
from sandboxd.rules.thinking import Thinking
from sandboxd.rules.trees.thread import Where
from sandboxd.store import idempotency

Line = Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f\x7f]*$")]
MOST_LINES = 1000
Lines = Annotated[list[Line], Field(max_length=MOST_LINES)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
Text = Annotated[str, StringConstraints(min_length=1)]
Argument = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


def _not_root(user: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(:[0-9]{1,9})?", user):
        raise ValueError("a service's user is a number, as UID or UID:GID, and never root")
    return user


Script = Annotated[Argument, StringConstraints(max_length=100_000)]
Dollars = Annotated[float, Field(gt=0, le=1e9)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Contract(Request):
    job: Text | None = None
    scope: Text | None = None
    constraints: Text | None = None
    expected: Text | None = None


class GitIdentity(Request):
    name: Line
    email: Line


class NewAttachment(Request):
    name: Line
    """The file's name, with no folder."""
    data: str
    """Its content, as base64."""


Attachments = Annotated[list[NewAttachment], Field(max_length=MOST_FILES)]


class NewSandbox(Request):
    project: Line | None = None
    """A project's id or name."""
    ref: Line | None = None
    """A branch, tag or commit; the default is the project's."""
    git: GitIdentity | None = None
    """The author of commits in a new sandbox."""
    trust: bool = False
    """A person vouches for the outside pull request or the agent's code that it starts from."""


class Spawn(NewSandbox):
    provider: Line | None = None
    model: Line | None = None
    thinking: Thinking | None = None
    pool: Annotated[list[Line], Field(min_length=1, max_length=32)] | None = None
    """Ordered `provider:model` entries to fail over through, in place of `provider` and `model`."""
    best_of: Annotated[list[Line], Field(min_length=2, max_length=8)] | None = None
    """Give the task to each of these `provider[:model]` entries, on a copy of the parent's present files."""
    agent: Line | None = None
    title: Annotated[str, StringConstraints(max_length=1000)] | None = None
    slug: Name | None = None
    """While the parent has a live child with this slug, that child is returned and nothing starts."""
    prompt: Annotated[str, StringConstraints(min_length=0)] | None = None
    contract: Text | Contract | None = None
    attachments: Attachments = []
    """Files for the first message. Images are also shown to the model."""
    parent_id: Line | None = None
    side_of: Line | None = None
    """Open a side chat beside this thread, with its context."""
    key: Line | None = None
    """For an external root: the same key gives the same root, until that is archived. A stopped one is reopened."""
    where: Where | None = None
    sandbox_id: Line | None = None
    """Run in this existing sandbox."""
    cwd: Line | None = None
    """A local thread's folder."""
    pr: Line | int | None = None
    """Start from this pull request: its number or URL."""
    carry: Line | bool = False
    """Bring unpushed work along: an upload's id, or true for the parent's."""
    from_remote: bool = False
    """Start without the parent's unpushed work."""
    leaf: bool = False
    budget_usd: Dollars | None = None
    timeout: Seconds | None = None
    check: Script | None = None
    """A shell command that must exit 0 for a turn to complete. The default is its agent's or project's; "" is none."""
    answer_schema: Annotated[dict[str, JsonValue] | None, Field(alias="schema")] = None
    """A JSON Schema that each turn's answer must fit."""
    repairs: Annotated[int, Field(ge=0, le=20)] = 2
    """How often in one turn a failed check or schema goes back to the agent."""
    wait: bool = False
    """The parent is about to wait on this child, so its notice is held from now."""


def _not_reserved(name: str) -> str:
    if variables.is_reserved(name):
        raise ValueError(f"sandboxd sets {name} itself; choose another name")
    return name


def _not_taken(name: str) -> str:
    if name in services.TAKEN_NAMES:
        raise ValueError(f"a service cannot be called {name}; choose another name")
    return name


Words = Annotated[list[Script], Field(min_length=1, max_length=1000)]
VariableName = Annotated[str, StringConstraints(pattern=variables.NAME_PATTERN), AfterValidator(_not_reserved)]
VariableValue = Annotated[Argument, StringConstraints(max_length=30_000)]
Variables = Annotated[dict[VariableName, VariableValue], Field(max_length=MOST_LINES)]
ServiceName = Annotated[str, StringConstraints(pattern=services.NAME_PATTERN), AfterValidator(_not_taken)]


class ServiceSettings(Request):
    image: Line
    env: Annotated[
        dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]{0,127}$")], VariableValue],
        Field(max_length=MOST_LINES),
    ] = {}
    """Its own variables. It gets none of the project's, and no secret."""
    entrypoint: Words | None = None
    """In place of the image's ENTRYPOINT."""
    command: Words | None = None
    """In place of the image's CMD."""
    user: Annotated[str, AfterValidator(_not_root)] | None = None
    """Whom it runs as: `UID` or `UID:GID`, and never root."""
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Field(max_length=32)] = []
    """It is ready once each accepts connections."""
    ready: Words | None = None
    """A command in its container, which exits with 0 once it is ready."""
    data: Annotated[
        list[Annotated[str, StringConstraints(max_length=500, pattern=r"^/[^\x00-\x1f\x7f]+$")]], Field(max_length=16)
    ] = []
    """Folders that it keeps across a sleep, beside the image's volumes."""
    memory: Annotated[ByteSize, Field(ge=16 * 2**20)] | None = None
    """In bytes, or as `512MiB`. The default is `sandbox.service_memory`."""
    cpus: Annotated[float, Field(gt=0, le=1024)] | None = None
    """The default is `sandbox.service_cpus`."""


def _image_alone(given: object) -> object:
    return {"image": given} if isinstance(given, str) else given


Services = Annotated[
    dict[
        ServiceName,
        Annotated[ServiceSettings, BeforeValidator(_image_alone, json_schema_input_type=ServiceSettings | str)],
    ],
    Field(max_length=services.MOST_SERVICES),
]


McpEntry = Annotated[str, StringConstraints(max_length=200, pattern=ENTRY_PATTERN)]
McpEntries = Annotated[list[McpEntry], Field(max_length=MOST_LINES)]


class ProjectSettings(Request):
    name: Name | None = None
    repo: Line | None = None
    """GitHub's `owner/name`, or a git URL."""
    ref: Line | None = None
    image: Line | None = None
    setup: Script | None = None
    """A shell command that runs in each new checkout, and may reach public hosts."""
    egress: Lines | None = None
    """The hosts that agents may reach, or `public`."""
    push: bool | None = None
    """Whether a sandbox may push its own branch."""
    web_tools: bool | None = None
    """Whether model calls may have the vendor search the web and fetch any URL."""
    submodules: Lines | None = None
    """The further repositories that sandboxes may read: private submodules, dependencies or any other."""
    delegates_to: Lines | None = None
    """Projects, by id or name, in which its threads may start children if their user is a member."""
    env: Variables | None = None
    """Plain variables, which are never masked."""
    start: Script | None = None
    """A shell command that runs each time a sandbox starts or wakes, with an agent's reach."""
    check: Script | None = None
    """The default check of its agents that may change files."""
    services: Services | None = None
    """Containers beside each sandbox, by the name under which it reaches them. An image alone will do."""
    devcontainer: bool | None = None
    """Whether the repository's devcontainer.json is used. The project's own fields win over it."""
    agent_config: bool | None = None
    """Whether agents load the repository's own configuration for them."""
    mcp: McpEntries | None = None
    """The server's MCP servers that its agents get: `SERVER` for all of one's tools, or `SERVER/TOOL`."""


class ProjectChange(ProjectSettings):
    """The `add_` and `remove_` fields edit a list as it is at that moment, so two edits at once both count."""

    add_egress: Lines = []
    remove_egress: Lines = []
    """Hosts as the project lists them. They go before any are added."""
    add_submodules: Lines = []
    remove_submodules: Lines = []
    """Repositories as the project lists them. They go before any are added."""
    add_delegates_to: Lines = []
    remove_delegates_to: Lines = []
    add_env: Variables = {}
    remove_env: Lines = []
    add_services: Services = {}
    """Each replaces a service of the same name."""
    remove_services: Lines = []
    add_mcp: McpEntries = []
    remove_mcp: Lines = []


class NewProject(ProjectSettings):
    repo: Line


def once(who: Principal, target: str, key: str | None, body: BaseModel) -> idempotency.Key | None:
    """The stored form of the caller's idempotency key, which tells a repeat of this request from a new one."""
    return idempotency.Key.of(who.name, target, key, body.model_dump_json()) if key else None
