"""A type for each message that crosses a link, and for each command that is stored until it can cross.

Runners of earlier releases outlive an upgrade, so a field that is added here must be one that either end can do
without. `link/session.py` says which call or stream takes which type.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, Required, TypedDict, final

from sandboxd.rules.event_types import Attachment


class NoParams(TypedDict):
    pass


# `hello`: the control plane tells a runner whose it is, and again whenever that changes.


class Acknowledged(TypedDict):
    """The last event of a spool that has been committed."""

    spool: str
    seq: int


class GitIdentity(TypedDict, total=False):
    name: str
    email: str


class GitSettings(GitIdentity, total=False):
    rewrites: list[str | list[str]]
    """What goes through the gateway: a URL's prefix, or a prefix and the URL that it stands for."""
    config: dict[str, str]


class HelloParams(TypedDict, total=False):
    sandbox_id: str
    project_id: str | None
    acked: Acknowledged | None
    harness_idle_seconds: float
    disk_limit: int
    git: GitSettings
    env: dict[str, str]
    """The project's secrets."""
    variables: dict[str, str]
    """The project's plain variables."""
    services: list[str]
    """The host names of the project's services."""


class HelloResult(TypedDict):
    boot: str
    """New each time that the runner starts."""
    spool: str
    """New with each volume."""
    version: str
    providers: list[str]
    landlock: bool


# What is stored of a command. `control/links/turn_spec.py` adds the rest as it is sent.

CommandOp = Literal["turn", "steer", "check", "stop", "permission"]


@final
class DeliveryBody(TypedDict):
    """Of a turn, a steer or a check."""

    turn: int
    attempt: int
    messages: list[int]
    """The `seq` of each in the thread's log."""
    kept: NotRequired[list[int]]
    """Those of `messages` that an earlier turn left unread."""


@final
class PermissionBody(TypedDict):
    request_id: str
    allow: bool
    message: str


@final
class StopBody(TypedDict):
    pass


CommandBody = DeliveryBody | PermissionBody | StopBody


# `command`: something that one thread must do. A runner knows a repeat by its `id`.


class Abilities(TypedDict, total=False):
    """What a harness cannot tell from a model's name. The other keys win over `like`."""

    like: str  # a model that harnesses know, as `vendor/id`
    context_tokens: int
    output_tokens: int
    images: bool
    thinking: list[str]


class AcpAgent(TypedDict):
    """How an agent that speaks ACP is started."""

    command: list[str]
    env: NotRequired[dict[str, str]]


class McpServer(TypedDict, total=False):
    """An MCP server: a `command` to start, or a `url`. A `url` that starts with `/` is a path on the gateway."""

    command: str
    args: list[str]
    env: dict[str, str]
    url: str
    headers: dict[str, str]
    sse: bool
    """It speaks the older HTTP transport, which only Claude Code has."""
    tools: list[str]
    """The only tools that the model gets."""
    withheld: list[str]
    """Tools that it does not get."""


class SpecFields(TypedDict, total=False):
    """The fields of `harnesses.Spec`, which explains them. One that is absent or null has its default."""

    provider: str
    model: str | None
    thinking: str | None
    instructions: str
    token: str
    project_id: str | None
    upstream: str | None
    upstreams: dict[str, str]
    models: dict[str, Abilities]
    aliases: dict[str, str]
    gateway: bool
    cwd: str | None
    read_only: bool
    tools: Sequence[str] | None
    skills: dict[str, dict[str, str]]
    binary_skill_files: dict[str, dict[str, str]]
    mcp: dict[str, McpServer]
    role_mcp: Sequence[str] | None
    role_notes: Sequence[str]
    agent_config: bool
    config_commit: str | None
    builtin_subagents: bool
    web_tools: bool
    fork_of: str | None
    can_fail_over: bool
    takes_over: bool
    answers_in_json: bool
    foreground_seconds: float
    acp: AcpAgent | None


Urgency = Literal["now", "soon"]
"""`now` interrupts a running tool. `soon` waits a little for it, and a message with neither waits until it ends."""


class MessageText(TypedDict):
    id: str
    text: str
    attachments: NotRequired[list[Attachment]]
    urgency: NotRequired[Urgency]


class CheckpointRules(TypedDict):
    """How a sandbox's checkpoints are taken."""

    bases: list[str]
    """Commits whose history the server can get by itself."""
    start: str | None
    upstream: str | None
    limit: int
    measure: NotRequired[bool]
    """Whether the turn's end waits for the size of the thread's change."""


class CommandHead(TypedDict):
    id: int
    thread: str


class TurnCommand(CommandHead):
    op: Literal["turn"]
    turn: int
    attempt: int
    messages: Sequence[MessageText]
    spec: SpecFields
    checkpoint: NotRequired[CheckpointRules]
    attachments: NotRequired[list[Attachment]]
    """Those of all the thread's messages so far, which a new volume lacks."""
    traceparent: NotRequired[str]


class CheckCommand(CommandHead):
    op: Literal["check"]
    turn: int
    attempt: int
    command: str
    seconds: float
    spec: SpecFields
    checkpoint: NotRequired[CheckpointRules]
    traceparent: NotRequired[str]


class SteerCommand(CommandHead):
    op: Literal["steer"]
    turn: int
    attempt: int
    message: MessageText


class PermissionCommand(CommandHead):
    op: Literal["permission"]
    request_id: str
    allow: bool
    message: NotRequired[str]


class StopCommand(CommandHead):
    op: Literal["stop"]


CommandParams = TurnCommand | CheckCommand | SteerCommand | PermissionCommand | StopCommand


class CommandResult(TypedDict, total=False):
    left: list[int]
    """The processes that a stop could not end."""


# `exec` and the `process` stream: a program that belongs to no thread.


class JobParams(TypedDict):
    argv: list[str]
    cwd: NotRequired[str | None]
    env: NotRequired[dict[str, str]]
    proxy: NotRequired[str | None]
    """The user name with which it calls the proxy. With `setup`, secrets are masked in its output."""


class ExecParams(JobParams, total=False):
    stdin: str | None
    timeout: float | None
    to_the_end: bool
    """It goes on even if the link is lost."""


class ExecResult(TypedDict):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool


class ProcessParams(JobParams, total=False):
    stdin: bool
    """Whether input follows on the stream."""
    tty: Sequence[int] | None
    """Rows and columns, to run it in a terminal."""


# Checkpoints. A piece is what one state of the files, or of a conversation, adds to the one before it.


class CheckpointParams(TypedDict, total=False):
    rules: CheckpointRules
    """Given, a checkpoint of the files is taken now."""


class CheckpointResult(TypedDict):
    files: NotRequired[str]
    pending: list[str]
    """The pieces that are not yet on the server."""


class Piece(TypedDict):
    id: str
    parent: str
    """Empty if it is whole."""
    thread: str
    """Whose conversation it is. Empty for files."""
    size: NotRequired[int]


class PiecesParams(TypedDict):
    done: list[str]
    start_over: bool
    """The server lacks what later pieces would build on."""


class PiecesResult(TypedDict):
    pieces: list[Piece]


class PieceParams(TypedDict):
    id: str


class RewindParams(TypedDict):
    id: str
    thread: str
    turn: int
    to_turn: int | None
    before: str
    """The files that the server has seen, and could bring back."""
    rules: CheckpointRules


# The control plane's other calls and streams.


class StatusResult(TypedDict):
    busy: bool
    disk_bytes: int


class StartParams(TypedDict, total=False):
    """Runs the project's start command, unless this runner has. With neither field it only asks how that went."""

    command: str
    wait: float
    """Most seconds to wait for it."""


class StartResult(TypedDict, total=False):
    waiting: Required[bool]
    """It has neither ended nor become a server."""
    output: Required[str]
    exit_code: int


class WarmParams(TypedDict):
    provider: str


class WarmResult(TypedDict):
    ready: bool


class ReachesParams(TypedDict):
    """A listener that a sandbox should be unable to reach, and what it answers."""

    host: str
    port: int
    word: str


class ConnectParams(TypedDict):
    port: int


# What a runner asks of the control plane.


class EventsParams(TypedDict):
    spool: str
    first: int
    """The number of the first of `events` in the spool."""
    events: Sequence[object]


TunnelTarget = Literal["api", "gateway", "proxy"]


class TunnelParams(TypedDict):
    to: TunnelTarget
