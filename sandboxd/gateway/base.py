"""What the gateway needs from the control plane, and what it tells it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

if TYPE_CHECKING:
    from sandboxd.rules.event_types import McpCalled, ModelCalled
    from sandboxd.rules.mcp_tools import ToolGrant
    from sandboxd.store.accounts.spend import StoredCaller
    from sandboxd.workspaces import GitGrant


@dataclass(frozen=True)
class Caller:
    """The thread that makes a model call, and the turn and attempt that it is in."""

    thread_id: str
    turn: int
    attempt: int
    call_id: str = ""
    lineage: tuple[str, ...] = ()
    """The thread's id, then its ancestors'."""
    provider: str = ""
    project: str | None = None
    """The project's name, for the command that a refusal names."""
    web_tools: bool = False

    def stored(self) -> StoredCaller:
        return {"thread_id": self.thread_id, "turn": self.turn, "attempt": self.attempt, "call_id": self.call_id}


@dataclass(frozen=True)
class ModelCall:
    """One call through the gateway."""

    upstream: str
    protocol: str
    model: str
    input_tokens: int = 0
    """Cached tokens are included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0
    estimated: bool = False
    """The price is unknown, or the tokens are a guess."""
    cut: bool = False
    """The reply ended early. With no `failure`, our side ended it and the upstream is not to blame."""
    http_status: int | None = None
    failure: str | None = None
    """A reason from `sandboxd.rules.call_failures`."""
    detail: str | None = None
    duration: float = 0.0
    self_reported: bool = False

    @classmethod
    def from_stored(cls, fields: Mapping[str, object]) -> Self:
        """A call from its own fields, as they were noted while it was in flight."""
        return cls(**fields)  # type: ignore[arg-type]

    def event(self) -> ModelCalled:
        return {
            "type": "model.call",
            "upstream": self.upstream,
            "protocol": self.protocol,
            "model": self.model,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_write_tokens": self.cache_write_tokens,
            "cost_usd": self.cost_usd,
            "estimated": self.estimated,
            "cut": self.cut,
            "http_status": self.http_status,
            "failure": self.failure,
            "detail": self.detail,
            "duration": self.duration,
            "self_reported": self.self_reported,
        }


@dataclass(frozen=True)
class EgressGrant:
    """Where one connection may go."""

    allow: list[str]
    """Host patterns, or `public`."""
    thread_id: str | None = None
    project: str | None = None
    """The project's name, for the command that a refusal names."""


@dataclass(frozen=True)
class McpCaller:
    """The thread that asks something of an MCP server, and the tools of it that the thread may call."""

    thread_id: str
    root_id: str
    turn: int
    grant: ToolGrant


class GatewayPolicy(Protocol):
    """The control plane's decisions. Each method refuses by raising a `Problem`."""

    async def admit(self, sandbox_id: str, token: str) -> Caller:
        """Who is calling. Refuses if the token is unknown, or its thread is stopped or paused."""

    async def reserve(self, caller: Caller, usd: float, so_far: ModelCall) -> None:
        """Waits until the call may start, and sets `usd` aside for it. Refuses if a budget or quota is spent.

        `so_far` is what to record should this process be killed. Unless it returns, `release` must follow.
        """

    async def release(self, caller: Caller) -> None:
        """Ends the reservation, or the wait for one, of a call that was never sent."""

    async def note(self, caller: Caller, usd: float, so_far: ModelCall) -> bool:
        """Updates a running call's reservation and its usage so far.

        False if another replica took this one for dead, and has charged the call.
        """

    async def record(self, caller: Caller, call: ModelCall) -> None:
        """Records a model call, once, before the end of its reply is passed on. Counting tokens is not a model call."""

    async def admit_mcp(self, sandbox_id: str, token: str, server: str) -> McpCaller:
        """Who asks for this MCP server. Refuses as `admit` does, and if the thread does not get the server."""

    async def record_mcp(self, caller: McpCaller, call: McpCalled) -> None: ...

    async def egress(self, sandbox_id: str, user: str, token: str) -> EgressGrant:
        """Where a proxied connection of this sandbox may go.

        `user` (`thread`, `exec` or `setup`) and `token` are the proxy credentials; the token may be empty.
        """

    async def refused(self, grant: EgressGrant, host: str, port: int, message: str) -> None: ...

    async def git(self, sandbox_id: str) -> GitGrant: ...
