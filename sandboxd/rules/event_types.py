"""A type for each event of a thread's log, and for each that a runner reports.

The server and the runner both write these. What the server accepts from a runner, the OpenAPI document and the manual's
table of events are all made from them, so an event's docstring is written for the API's users.

Stored logs are never rewritten: a field that is added to an existing type must be `NotRequired`.
"""

from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict


class Bounds(NamedTuple):
    """What the server checks of a value that a runner reports."""

    ge: float | None = None
    lt: float | None = None
    pattern: str | None = None


Count = Annotated[int, Bounds(ge=0, lt=2**31)]
Seconds = Annotated[float, Bounds(ge=0, lt=1e10)]
Word = Annotated[str, Bounds(pattern=r"^[^\x00-\x1f]{0,300}$")]
Reason = Annotated[str, Bounds(pattern=r"^[a-z_]{1,40}$")]
CHECKPOINT_ID = "[0-9a-f]{24}"
CheckpointId = Annotated[str, Bounds(pattern=f"^({CHECKPOINT_ID}|none)$")]
Ending = Literal["completed", "failed", "stopped"]
Verdict = Literal["passed", "failed"]
OutputStream = Literal["stdout", "stderr", "assistant", "thinking"]


class Stamp(TypedDict, total=False):
    """What the log adds. Whoever writes an event leaves these out, and whoever reads a stored one always has them."""

    seq: int
    at: str
    turn: int


class _Posted(Stamp, total=False):
    """An event that also goes to its thread as a message. `Tree.post` adds the id."""

    message_id: str


class Attachment(TypedDict):
    """A file that `GET /threads/{id}/attachments/{attachment_id}` gives."""

    id: str
    name: str
    media_type: str
    size: int


class ThreadCreated(Stamp):
    """The thread began."""

    type: Literal["thread.created"]
    parent_id: str | None
    sandbox_id: str | None
    provider: str
    model: str | None
    title: str


class ThreadSpawned(Stamp):
    """It started a child, or with `side` a side chat."""

    type: Literal["thread.spawned"]
    child_id: str
    side: bool
    provider: str
    model: str | None
    title: str


class ThreadForked(Stamp):
    """It began with another thread's files and conversation: of the end of `from_turn`, or as they then were.

    `story` is that conversation as text, for a harness that cannot resume it.
    """

    type: Literal["thread.forked"]
    from_id: str
    from_turn: int | None
    story: str
    message_id: NotRequired[str]


class ThreadRewound(Stamp):
    """Its files and conversation went back to the end of `to_turn`, or with null to before its last rewind."""

    type: Literal["thread.rewound"]
    id: str
    to_turn: int | None
    failure: str | None
    message_id: NotRequired[str]


class ThreadStopped(Stamp):
    """It was stopped."""

    type: Literal["thread.stopped"]


class ThreadArchived(Stamp):
    """It was archived."""

    type: Literal["thread.archived"]


class MessageAccepted(_Posted):
    """A message was accepted. If a thread sent it, `sender_id` names that thread. `now` interrupts its work."""

    type: Literal["message"]
    text: str
    sender: Literal["person", "thread", "system"]
    sender_id: str | None
    attachments: NotRequired[list[Attachment]]
    now: NotRequired[bool]


class MessageConsumed(Stamp):
    """Its harness took that message or notice."""

    type: Literal["message.consumed"]
    message_id: str


class MessageKept(Stamp):
    """A stop or a failure came first. The message goes with the next turn."""

    type: Literal["message.kept"]
    message_id: str
    cause: str


class MessageUndelivered(Stamp):
    """The message will not be sent: the thread was archived, or it is a shell's script whose turn was ended.

    With the cause `in_doubt`, the script may have begun.
    """

    type: Literal["message.undelivered"]
    message_id: str
    cause: str


class TurnQueued(Stamp):
    """A turn opened."""

    type: Literal["turn.queued"]


class TurnWaiting(Stamp):
    """The turn waits."""

    type: Literal["turn.waiting"]
    why: str


class TurnStarted(Stamp):
    """The turn began."""

    type: Literal["turn.started"]
    provider: str
    model: str | None


class ChildTurn(TypedDict):
    """One turn of a child."""

    thread_id: str
    turn: int


class TurnSettled(Stamp):
    """The turn ended. `cause` lists the children's turns whose notices or questions it took."""

    type: Literal["turn.settled"]
    status: Ending
    reason: str | None
    detail: str | None
    duration: float
    cause: list[ChildTurn]


class Output(Stamp):
    """A piece of what the thread wrote."""

    type: Literal["output"]
    stream: OutputStream
    text: str


class SetupOutput(Stamp):
    """A piece of what the project's set-up or start command wrote."""

    type: Literal["output"]
    stream: Literal["setup"]
    text: str


class ToolStarted(Stamp):
    """A tool call began."""

    type: Literal["tool.started"]
    call_id: str
    name: str
    input: NotRequired[object]


class ToolFinished(Stamp):
    """A tool call ended."""

    type: Literal["tool.finished"]
    call_id: str
    name: str
    output: object
    is_error: bool
    duration: Seconds


class ToolImage(Stamp):
    """That tool call returned an image, which is kept."""

    type: Literal["tool.image"]
    call_id: str
    attachment: Attachment


class McpCalled(Stamp):
    """One call to an MCP server through the gateway. With no `tool`, the server's tools could not be listed."""

    type: Literal["mcp.call"]
    server: str
    tool: str | None
    duration: float
    failure: str | None
    detail: str | None


class ModelCalled(Stamp):
    """One call to a model. `input_tokens` includes the cached ones, and `cut` says that the reply ended early.

    A call that is `self_reported` did not pass the gateway, and has none of the gateway's own fields.
    """

    type: Literal["model.call"]
    model: str | None
    upstream: NotRequired[str | None]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    estimated: bool
    self_reported: bool
    duration: float
    protocol: NotRequired[str]
    cut: NotRequired[bool]
    http_status: NotRequired[int | None]
    failure: NotRequired[str | None]
    detail: NotRequired[str | None]


_Move = TypedDict("_Move", {"from": str, "to": str})


class Failover(_Posted, _Move):
    """The turn moved to its pool's next entry."""

    type: Literal["failover"]
    reason: str
    detail: str | None
    duration: float


class CheckStarted(Stamp):
    """The thread ended its turn, and sandboxd runs its check."""

    type: Literal["check.started"]
    command: str


class CheckFinished(Stamp):
    """The check ended. `output` is the end of what it printed, and `exit_code` is null if its time ran out."""

    type: Literal["check.finished"]
    command: str
    exit_code: int | None
    output: str
    duration: float


class SchemaFailed(Stamp):
    """The answer does not fit the thread's schema."""

    type: Literal["schema.failed"]
    message: str


class Candidate(TypedDict):
    """One child of a best-of. `files`, `added` and `removed` are the size of its change, if that is known."""

    id: str
    provider: str
    model: str | None
    status: str
    reason: str | None
    verdict: Verdict | None
    files: int | None
    added: int | None
    removed: int | None
    seconds: float
    cost_usd: float
    answer: str


class Notice(_Posted):
    """A child's turn settled. `text` is what the parent is told, and `answer` the child's first 4,000 characters.

    `verdict` is the result of its check and schema. With `candidates`, all children of a best-of have ended.
    """

    type: Literal["notice"]
    child_id: str
    child_turn: int
    title: str
    status: Ending
    reason: str | None
    active_descendants: int
    answer: str
    text: str
    verdict: NotRequired[Verdict | None]
    candidates: NotRequired[list[Candidate]]


class ChildAsked(_Posted):
    """A child asked this thread a question. `text` is what this thread is told."""

    type: Literal["question"]
    child_id: str
    question: str
    text: str


class Asked(Stamp):
    """This thread asked a question."""

    type: Literal["asked"]
    text: str


class Answered(Stamp):
    """Its question was answered."""

    type: Literal["answered"]
    text: str


class PermissionRequested(Stamp):
    """A local thread needs a person's permission to use a tool."""

    type: Literal["permission.requested"]
    request_id: str
    tool: str
    input: object


class PermissionAnswered(Stamp):
    """A person allowed or denied that."""

    type: Literal["permission.answered"]
    request_id: str
    allow: bool
    user: str


class HarnessStarted(Stamp):
    """The harness's process started."""

    type: Literal["harness.started"]
    provider: Word
    model: Word | None
    thinking: Word | None


class HarnessConfigured(Stamp):
    """What the harness got of the repository's agent configuration, and what it did not, with the reason.

    `commit` is set if that came from an outside pull request's base.
    """

    type: Literal["harness.configured"]
    loaded: list[str]
    skipped: list[str]
    commit: Word | None
    message: str


class HarnessWarning(Stamp):
    """The harness could not do something that sandboxd asked of it."""

    type: Literal["harness.warning"]
    message: str


class HistoryMended(Stamp):
    """The conversation was changed so that the model's API takes it again."""

    type: Literal["history.mended"]
    message: str


class SandboxStep(Stamp):
    """A step of its sandbox's start ended."""

    type: Literal["sandbox.step"]
    step: str
    duration: float
    error: str | None


class SandboxProgress(Stamp):
    """How far a slow step of its sandbox's start is, such as pulling an image."""

    type: Literal["sandbox.progress"]
    message: str


class SandboxRebuilt(_Posted):
    """Its sandbox's volume was lost, so the sandbox starts again from its last checkpoint or save, or anew."""

    type: Literal["sandbox.rebuilt"]
    message: str


class CheckpointFailed(Stamp):
    """A checkpoint could not be taken or stored. The turn is not affected."""

    type: Literal["checkpoint.failed"]
    message: str


class SetupOutdated(_Posted):
    """Set-up could not be run for this code, so the installed packages may not match it."""

    type: Literal["setup.outdated"]
    message: str
    text: str


class ServiceFailed(_Posted):
    """A service did not become ready or has died, or the start command has failed; `service` is then `start`."""

    type: Literal["service.failed"]
    service: str
    message: str
    text: str


class DevContainerLeftOut(Stamp):
    """The project's devcontainer.json asks for things that the thread's sandbox does not get."""

    type: Literal["devcontainer.left_out"]
    message: str


class EgressRefused(Stamp):
    """The gateway refused a connection."""

    type: Literal["egress.refused"]
    host: str
    port: int
    message: str


class LimitWarning(_Posted):
    """A limit on money, turns or time is near. `keeper_id` is the thread whose limit it is."""

    type: Literal["limit.warning"]
    keeper_id: str
    limit: Literal["budget", "turns", "timeout"]
    message: str
    text: str


class LogCut(Stamp):
    """The log has reached its limit, and later output is dropped."""

    type: Literal["log.cut"]
    message: str


class StopFailed(Stamp):
    """Its processes may still run after a stop."""

    type: Literal["stop.failed"]
    message: str


PostedEvent = (
    ThreadForked
    | ThreadRewound
    | (MessageAccepted | Notice | ChildAsked | Failover | LimitWarning | SandboxRebuilt | SetupOutdated | ServiceFailed)
)
"""The events that are also messages to their thread."""

LogEvent = (
    ThreadCreated
    | ThreadSpawned
    | ThreadForked
    | ThreadRewound
    | ThreadStopped
    | ThreadArchived
    | MessageAccepted
    | MessageConsumed
    | MessageKept
    | MessageUndelivered
    | TurnQueued
    | TurnWaiting
    | TurnStarted
    | TurnSettled
    | Output
    | SetupOutput
    | ToolStarted
    | ToolFinished
    | ToolImage
    | McpCalled
    | ModelCalled
    | Failover
    | CheckStarted
    | CheckFinished
    | SchemaFailed
    | Notice
    | ChildAsked
    | Asked
    | Answered
    | PermissionRequested
    | PermissionAnswered
    | HarnessStarted
    | HarnessConfigured
    | HarnessWarning
    | HistoryMended
    | SandboxStep
    | SandboxProgress
    | SandboxRebuilt
    | CheckpointFailed
    | SetupOutdated
    | DevContainerLeftOut
    | ServiceFailed
    | EgressRefused
    | LimitWarning
    | LogCut
    | StopFailed
)
"""Every event that a log can hold, in the order of the manual's table."""


class UnreadMessage(Stamp):
    """A message, notice, question or warning in an external thread's inbox. It also has its event's other fields."""

    id: str
    type: str
    text: str


class MessageSent(TypedDict):
    """The runner has written the message to the harness."""

    type: Literal["message.sent"]
    message_id: str


class UsageReported(TypedDict):
    """A model call that did not pass the gateway, as its harness counted it. The server prices it and logs it."""

    type: Literal["model.call"]
    model: Word | None
    upstream: NotRequired[Word | None]
    duration: NotRequired[Seconds]
    input_tokens: NotRequired[Count]
    output_tokens: NotRequired[Count]
    cache_read_tokens: NotRequired[Count]
    cache_write_tokens: NotRequired[Count]


class ImageReturned(TypedDict):
    """An image in a tool's result. The server stores it, and logs where it is."""

    type: Literal["tool.image"]
    call_id: Word
    base64: str


class TurnEnded(TypedDict):
    """The runner's attempt at a turn is over. The server then settles the turn, or fails over."""

    type: Literal["turn.ended"]
    status: Literal["completed", "failed"]
    reason: NotRequired[Reason | None]
    detail: NotRequired[str | None]
    answer: NotRequired[str | None]


class CheckEnded(TypedDict):
    """The thread's check is over. The server then settles the turn, or has it repaired."""

    type: Literal["check.ended"]
    exit_code: Annotated[int, Bounds(ge=-256, lt=256)] | None
    output: str
    duration: Seconds


class ChangeSize(TypedDict):
    """How many files differ, and how many lines were added and removed."""

    files: Count
    added: Count
    removed: Count


class CheckpointTaken(TypedDict):
    """What an attempt found and left. `opening` is the conversation with which a thread's first turn began."""

    type: Literal["checkpoint.taken"]
    start: CheckpointId | None
    opening: CheckpointId | None
    files: CheckpointId | None
    conversation: CheckpointId | None
    beside: list[Word]
    change: NotRequired[ChangeSize]


class FilesChanged(TypedDict):
    """The paths that an attempt changed, by which a search finds its thread."""

    type: Literal["files.changed"]
    paths: list[Word]


class RewindDone(TypedDict):
    """A rewind is over. It names the files and the conversation from before it and after it."""

    type: Literal["rewind.done"]
    id: Word
    to_turn: Count | None
    before: CheckpointId
    said_before: CheckpointId | None
    files: CheckpointId | None
    conversation: CheckpointId | None
    failure: str | None


RunnerEvent = (
    Output
    | ToolStarted
    | ToolFinished
    | HarnessStarted
    | HarnessConfigured
    | HarnessWarning
    | HistoryMended
    | PermissionRequested
    | MessageConsumed
    | CheckpointFailed
    | MessageSent
    | CheckpointTaken
    | FilesChanged
    | RewindDone
    | UsageReported
    | ImageReturned
    | TurnEnded
    | CheckEnded
)
"""All that the server accepts from a runner. Those from `MessageSent` on are never logged as they are."""


class Report(TypedDict):
    """Which attempt a runner's event belongs to. In the spool and on the link, the event's fields are beside these."""

    thread: Word
    turn: Count
    attempt: Count
    type: str
    at: Seconds
