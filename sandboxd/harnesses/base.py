"""What an adapter is, and what the runner gives it."""

from __future__ import annotations

import asyncio
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from sandboxd.rules.event_types import RunnerEvent, TurnEnded

if TYPE_CHECKING:
    from sandboxd.harnesses.images import Image
    from sandboxd.rules.link_messages import Abilities, AcpAgent, McpServer, SpecFields, Urgency


@dataclass(frozen=True)
class Spec:
    """How a thread's harness is set up."""

    provider: str
    model: str | None = None
    thinking: str | None = None
    instructions: str = ""
    token: str = ""
    project_id: str | None = None
    upstream: str | None = None
    upstreams: dict[str, str] = field(default_factory=dict)  # name -> protocol
    models: dict[str, Abilities] = field(default_factory=dict)  # the upstream's, if the harness's own list is wrong
    aliases: dict[str, str] = field(default_factory=dict)  # a family's name, such as `haiku` -> one of `models`
    gateway: bool = True  # false for a local thread on its user's own login
    cwd: str | None = None
    read_only: bool = False
    tools: list[str] | None = None
    skills: dict[str, dict[str, str]] = field(default_factory=dict)  # name -> relative path -> text
    binary_skill_files: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, with base64 for text
    mcp: dict[str, McpServer] = field(default_factory=dict)  # the gateway's servers, by name
    role_mcp: list[str] | None = None  # the `SERVER` and `SERVER/TOOL` that its role may use; None is all
    role_notes: list[str] = field(default_factory=list)  # what was left out of its role's files
    agent_config: bool = True  # whether more than instructions is taken from the repository
    config_commit: str | None = None  # the commit to take them from, in the checkout's place; "" if there is none
    builtin_subagents: bool = True
    web_tools: bool = False  # its project lets the model's vendor search the web
    fork_of: str | None = None
    can_fail_over: bool = False  # another model is waiting, so a failing one is not worth many retries
    takes_over: bool = False  # the thread's last model has failed, and the prompt tells of all that was done
    answers_in_json: bool = False  # its answer is held to a schema, so a shell's is its standard output
    foreground_seconds: float = 30  # how long a command may keep a message waiting
    acp: AcpAgent | None = None

    @property
    def has_shell(self) -> bool:
        return self.tools is None or "shell" in self.tools

    @classmethod
    def from_wire(cls, wire: SpecFields) -> Spec:
        """Unknown fields are skipped, so that a newer server can drive a runner that has not been replaced yet."""
        known = {each.name for each in fields(cls)}
        given = {name: value for name, value in wire.items() if name in known and value is not None}
        return cls(**given)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Outcome:
    """How a turn ended. `answer` is the agent's last message."""

    status: Literal["completed", "failed"]
    reason: str | None = None
    detail: str | None = None
    answer: str | None = None

    def event(self) -> TurnEnded:
        return TurnEnded(
            type="turn.ended", status=self.status, reason=self.reason, detail=self.detail, answer=self.answer
        )


class Process(Protocol):
    """A child process with three pipes."""

    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    @property
    def stderr(self) -> asyncio.StreamReader: ...

    async def wait(self) -> int:
        """The exit status (minus the signal, if killed), as soon as the process ends, whoever still holds its pipes."""

    def terminate(self) -> None:
        """Send SIGTERM, unless the process has ended."""

    def kill(self) -> None:
        """Send SIGKILL, unless the process has ended."""


def describe_exit(code: int) -> str:
    return f"exit status {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"


class AdapterHost(Protocol):
    """One thread's view of the runner."""

    @property
    def state(self) -> Path:
        """A folder of this thread that outlives its processes."""

    @property
    def cwd(self) -> Path: ...

    @property
    def gateway_url(self) -> str: ...

    @property
    def local(self) -> bool:
        """Whether this is someone's own machine."""

    @property
    def bypass_permissions(self) -> bool: ...

    @property
    def off_limits(self) -> list[str]:
        """The real workspace's paths, if `cwd` is a read-only role's copy of it. Only the adapter protects them."""

    @property
    def env(self) -> Mapping[str, str]:
        """The whole environment that `spawn` would now give a process, before the adapter's additions."""

    def state_of(self, thread_id: str) -> Path: ...

    async def spawn(self, argv: list[str], env: dict[str, str]) -> Process:
        """Start a process of this thread in `cwd`. Raises FileNotFoundError if there is no such program."""

    def signal_commands(self, number: int) -> None:
        """Send a signal to the harness, and to the commands that it has started itself."""

    async def emit(self, event: RunnerEvent) -> None:
        """Add an event to the thread's log. It waits while the log is behind."""


class Harness(ABC):
    """One thread's conversation. It outlives the harness's process, which it starts and resumes as needed."""

    def __init__(self, spec: Spec, host: AdapterHost) -> None:
        self.spec = spec
        self.host = host

    @abstractmethod
    async def run(self, ids: list[str], text: str) -> Outcome:
        """Run one turn, until the harness is idle and has answered every steer that it took."""

    def attach(self, id: str, images: list[Image]) -> None:  # noqa: B027
        """Show the model these images with the message that is about to be given to `run` or `steer`."""

    async def steer(self, id: str, text: str, urgency: Urgency | None = None) -> bool:
        """Add a message to the running turn. False means that nothing was sent or emitted."""
        return False

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask the running turn to end, and return within a few seconds. The runner kills whatever is left."""

    @abstractmethod
    async def close(self) -> None:
        """End the harness's own process. A later `run` resumes the conversation."""

    async def permit(self, request_id: str, allow: bool, message: str) -> None:  # noqa: B027
        """Answer a `permission.requested` event."""

    async def warm(self) -> None:  # noqa: B027
        """Start the process before its thread is known."""

    def claim(self, spec: Spec) -> bool:
        """Give a warm harness to a thread with no conversation yet, if it can serve `spec`.

        The host stays the same object, with the same `state`; its `env` and `emit` must be the thread's by `run`.
        """
        return False
