"""A thread, made of one part for each concern, and the records that hang on it."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict

from sandboxd.rules.event_types import ChildTurn, Ending, LogEvent, Verdict
from sandboxd.rules.link_messages import CommandBody, CommandOp

Status = Literal["idle", "queued", "running", "completed", "failed", "stopped", "archived"]
Where = Literal["shared", "fresh", "local"]

SHELL = "shell"
EXTERNAL = "external"


class PoolEntry(TypedDict):
    provider: str
    model: str | None


@dataclass(kw_only=True)
class ModelSettings:
    """Which model a thread runs, and which it may fail over to."""

    model: str | None = None
    thinking: str | None = None
    pinned: list[str] = field(default_factory=list)
    """Which of `model` and `thinking` the caller named; an agent definition never changes those."""
    pool: list[PoolEntry] = field(default_factory=list)


@dataclass(kw_only=True)
class Permissions:
    """What a thread may do, as its agent definition and its origin decide."""

    agent: str | None = None
    leaf: bool = False
    read_only: bool = False
    restricted: bool = False
    """It, or an ancestor, started from an outsider's code or words. It runs only in a restricted sandbox."""
    delegated: bool = False
    """A thread of another project started it, or an ancestor of it."""
    delegates: list[str] | None = None
    """The agents that it may start; None is any."""
    mcp: list[str] | None = None
    """Its part of its project's MCP servers and tools; None is all."""


@dataclass(kw_only=True)
class Progress:
    """Whether a thread works, waits or has ended, and why."""

    status: Status = "idle"
    reason: str | None = None
    detail: str | None = None
    waiting: str | None = None
    """Why it is queued."""
    done: bool = False
    halted: bool = False
    """Stopped, or at a limit: it may not spawn or call a model, and no notice wakes it."""
    question: str | None = None
    holds: dict[str, float] = field(default_factory=dict)
    """Open waits, each with the end of its lease."""
    unread: int = 0
    wake_at: float | None = None
    """When time alone next changes something."""

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")


@dataclass(kw_only=True)
class CurrentTurn:
    """A thread's latest turn. Once settled, it is kept as a `Turn`."""

    turn: int = 0
    attempt: int = 0
    """Counts dispatches to the runner, whose reports about an earlier one change nothing."""
    turn_seq: int = 0
    turn_at: float = 0
    started_at: float | None = None
    """When the present attempt began; None until the turn's first."""
    tried: list[PoolEntry] = field(default_factory=list)
    causes: list[ChildTurn] = field(default_factory=list)
    """The children's turns whose notices this turn took."""


@dataclass(kw_only=True)
class Checks:
    """What a thread's result is held to, and how its latest turn fares. See `checking.py` and `best_of.py`."""

    check: str | None = None
    answer_schema: str | None = None
    """A JSON Schema, as text."""
    repairs: int = 2
    """How often in one turn a failure goes back to the agent."""
    repairs_used: int = 0
    checking: bool = False
    """The present attempt is the check."""
    held_answer: str | None = None
    """The answer that the turn settles with after its check."""
    verdict: Verdict | None = None
    best_of: str | None = None
    """The first of the candidates that it is one of."""
    change: list[int] | None = None
    """The size of a candidate's work: its files, and its added and removed lines."""
    compared: bool = False
    """Its parent has been sent the comparison, so its later turns have notices of their own."""

    @property
    def is_checked(self) -> bool:
        return self.check is not None or self.answer_schema is not None


@dataclass(kw_only=True)
class LogPosition:
    """How far a thread's log has come."""

    last_seq: int = 0
    log_bytes: int = 0


@dataclass(kw_only=True)
class ModelUsage:
    """What a thread's own model calls have used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0
    estimated: bool = False
    self_reported: bool = False


@dataclass(kw_only=True)
class Bounds:
    """A thread's bounds on its subtree's money, turns and time, and their use. See `budgets.py`."""

    budget_usd: float | None = None
    timeout: float | None = None
    deadline: float | None = None
    tree_cost_usd: float = 0
    """Its own cost and its descendants', archived ones included."""
    cost_mark: float = 0
    """`tree_cost_usd` when a person last spoke."""
    turns_taken: int = 0
    """Turns in its subtree since a person last spoke."""
    warned: list[str] = field(default_factory=list)

    def renew(self, now: float) -> None:
        """Start the default allowances again, and time that has run out."""
        self.cost_mark, self.turns_taken = self.tree_cost_usd, 0
        if self.deadline is not None and self.deadline <= now:
            self.deadline = None
        still_set = {"budget": self.budget_usd is not None, "timeout": self.deadline is not None}
        self.warned = [limit for limit in self.warned if still_set.get(limit)]


@dataclass
class Thread(ModelSettings, Permissions, Progress, CurrentTurn, Checks, LogPosition, ModelUsage, Bounds):
    """One conversation: whose it is and where it stands in its tree. With its parts, it is one row of `threads`."""

    id: str
    root_id: str
    user: str
    provider: str
    trace_id: str
    created_at: float
    updated_at: float = 0
    parent_id: str | None = None
    parent_span_id: str | None = None
    depth: int = 0
    project_id: str | None = None
    sandbox_id: str | None = None
    where: Where | None = None
    cwd: str | None = None
    title: str = ""
    slug: str | None = None
    run: str = ""
    key: str | None = None
    """Names an external root, so that its owner finds it again."""
    side: bool = False
    """A side chat of its parent: it sends no notice, and its parent is done without it."""

    @property
    def is_agent(self) -> bool:
        """Whether sandboxd runs a model for it."""
        return self.provider not in (SHELL, EXTERNAL)


MessageKind = Literal["message", "answer", "notice", "comparison", "question", "warning", "retelling", "handover"]
MessageState = Literal["waiting", "kept", "opening", "steering", "sent", "unread"]


@dataclass
class Message:
    """A message that is still on its way. Its text is the event at `seq` in its thread's log.

    `kept` ones outlived a stop or a failure, and go with the next turn but start none. `opening` and `steering` ones
    are with the runner; a `sent` one may have reached a shell. An external thread's are `unread`.
    """

    thread_id: str
    seq: int
    root_id: str
    kind: MessageKind
    state: MessageState = "waiting"
    sender_id: str | None = None
    sender_turn: int | None = None

    @property
    def id(self) -> str:
        return str(self.seq)

    @property
    def wakes(self) -> bool:
        """Whether it is reason enough for a turn."""
        return self.kind not in ("warning", "retelling") and self.state != "kept"

    @property
    def is_with_server(self) -> bool:
        """Whether no runner has it."""
        return self.state in ("waiting", "kept", "unread")


@dataclass(frozen=True)
class Turn:
    """A settled turn."""

    thread_id: str
    number: int
    status: Ending
    reason: str | None
    detail: str | None
    provider: str
    model: str | None
    first_seq: int
    last_seq: int
    queued_at: float
    settled_at: float
    answer: str | None


@dataclass(frozen=True)
class Event:
    """An event with its place in a thread's log."""

    thread_id: str
    seq: int
    at: float
    turn: int
    fields: LogEvent

    @property
    def type(self) -> str:
        return self.fields["type"]


@dataclass(frozen=True)
class Command:
    """Something that a sandbox's runner must do; it is kept until the runner says that it has."""

    sandbox_id: str
    thread_id: str
    op: CommandOp
    body: CommandBody
