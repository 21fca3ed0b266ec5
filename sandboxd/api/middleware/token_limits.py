"""What is kept for each token while it is in use: its request rate, and its open streams, which end when it does."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from starlette.types import Scope

from sandboxd.api.middleware import client_address
from sandboxd.api.middleware.strangers import Strangers
from sandboxd.control.auth import audit, authorize, console_sessions, revoking
from sandboxd.control.plane import Plane
from sandboxd.errors import Problem, TooMany, Unauthorized, Unavailable
from sandboxd.rules.ids import new_id
from sandboxd.rules.principal import Principal
from sandboxd.tasks import TaskSet

logger = logging.getLogger(__name__)

_LASTING = {"events", "wait", "answer", "exec", "files", "work", "diff", "patch", "pr", "uploads"}
_BUCKETS_KEPT = 10_000
_TOKEN = re.compile(r"sbx_[\w.-]+")
_ID = re.compile(r"[a-z]{2}-[0-9a-f]{14}")
_UNRECORDED = ("/ack", "/inbox/read", "/mcp", "/console/markdown")
"""Marking as read and rendering text are no deeds, and an MCP tool is recorded by the requests that it makes."""


def session_ended() -> Unauthorized:
    return Unauthorized("bad_session", "the session has ended; sign in again")


@dataclass(eq=False)
class OpenRequest:
    """One request. Routes find it with `of`, and may add to its line in the audit log."""

    among: "TokenLimits"
    scope: Scope
    cutoff: asyncio.Timeout
    who: Principal | None = None
    token: str | None = field(default=None, repr=False)
    """Set while it counts as a stream."""
    session: str | None = field(default=None, repr=False)
    """The digest of the console session that it came with."""
    ended_by: Problem | None = None
    audited: bool = False
    """Record it, though it changes nothing."""
    target: str | None = None
    facts: dict[str, object] = field(default_factory=dict)
    quotes_token: bool = False
    """Its body holds a thread's token, which may now be in a log."""
    began: float = field(default_factory=time.time)
    _entry_id: str | None = None
    """Set once its line in the audit log has been begun."""

    def __post_init__(self) -> None:
        self.from_sandbox, self.address = client_address.sandbox_of(self.scope), client_address.address_of(self.scope)

    @property
    def lasts(self) -> bool:
        return self.scope["type"] == "websocket" or self.scope["path"].rpartition("/")[2] in _LASTING

    def entry(self, who: Principal, action: str, target: str | None, at: float, status: int | None) -> audit.Entry:
        """A line for the audit log."""
        scope = self.scope
        path = _TOKEN.sub("***", quote(scope["path"][:300], safe="/@", errors="replace"))
        return audit.Entry(
            id=new_id("au"),
            created_at=at,
            user=who.user,
            thread_id=who.thread.id if who.thread else None,
            token_id=who.token_id,
            action=action,
            request=f"{scope.get('method', 'GET')} {path}",
            target=target,
            status=status,
            address=self.address or None,
            facts=dict(self.facts),
        )

    def _own_entry(self, status: int | None) -> audit.Entry | None:
        """This request's line for the audit log, or None if the log does not record it."""
        method, route = self.scope.get("method", "GET"), self.scope.get("route")
        changes = method not in ("GET", "HEAD") and not getattr(route, "path", "").endswith(_UNRECORDED)
        if self.who is None or route is None or not (changes or self.audited):
            return None
        named = _ID.fullmatch(self.scope.get("path_params", {}).get("id", ""))
        entry = self.entry(self.who, route.name, self.target or (named and named[0]), self.began, status)
        self._entry_id = self._entry_id or entry.id
        return replace(entry, id=self._entry_id)

    async def record_start(self) -> None:
        """Write the request's audit line before it does anything, so that a killed server loses only the outcome."""
        if not self._entry_id and (entry := self._own_entry(None)):
            writing = self.among.record(entry)
            # SQLite commits changes in the order that they come, so a spawn need not wait for this one.
            in_order = not self.among.store.shared and self.scope["path"] == "/v1/threads"
            await (asyncio.sleep(0) if in_order else asyncio.shield(writing))

    async def record_outcome(self, status: int | None) -> None:
        if entry := self._own_entry(status):
            await asyncio.shield(self.among.record(entry))
            if self.quotes_token:
                with suppress(Problem):
                    await revoking.renew_thread_tokens(self.among.store, entry.user)

    def end(self, cause: Problem) -> None:
        if self.token and not self.cutoff.expired():
            self.ended_by = cause
            self.cutoff.reschedule(0)


def of(scope: Scope) -> OpenRequest:
    opened: OpenRequest = scope["sandboxd.request"]
    return opened


class TokenLimits:
    def __init__(self, plane: Plane) -> None:
        self._plane, self._limits = plane, plane.config.limits
        self._full_at: dict[str, float] = {}
        """When each token's allowance of requests is whole again."""
        self._open: dict[str, set[OpenRequest]] = {}
        self._reviewer: asyncio.Task[None] | None = None
        """Checks the open streams' tokens again, for as long as any is open."""
        self._recording = TaskSet()
        self.store, self.strangers = plane.store, Strangers()

    def record(self, entry: audit.Entry) -> asyncio.Task[None]:
        """Write to the audit log. A failure refuses no request, since a stop must work on a full disk."""

        async def write() -> None:
            try:
                await audit.record(self.store, entry)
            except Problem as problem:
                logger.error("the audit log has lost %s: %s", entry, problem.message)

        return self._recording.start(write())

    async def recorded(self) -> None:
        """Wait until the audit log has the outcome of every request that this replica has answered."""
        await self._recording.wait()

    async def admit(self, opened: OpenRequest, token: str) -> Principal:
        """Authenticate a request, and count it against its token's limits."""
        if self._full_at.get(token, 0) - time.monotonic() > self._burst_seconds:
            rate = f"{self._limits.requests_per_second:g} requests a second (limits.requests_per_second)"
            raise TooMany("rate", f"this token is over its {rate}; slow down")
        if opened.lasts:
            self._hold(opened, token)  # Before the read, so that no revocation can fall between the two.
        async with self.strangers.checking(opened.address, token):
            who = opened.who = await self._plane.authenticator.authenticate(token, opened.from_sandbox)
        client_address.of(opened.scope).authenticated()
        self._spend(token)
        if opened.token and who.expires_at and not opened.ended_by:
            opened.cutoff.reschedule(asyncio.get_running_loop().time() + who.expires_at - time.time())
        return who

    @property
    def _burst_seconds(self) -> float:
        return (self._limits.request_burst - 1) / self._limits.requests_per_second

    def _spend(self, token: str) -> None:
        now = time.monotonic()
        if token not in self._full_at and len(self._full_at) % _BUCKETS_KEPT == 0:
            self._full_at = {known: at for known, at in self._full_at.items() if at > now}
        self._full_at[token] = max(now, self._full_at.get(token, 0)) + 1 / self._limits.requests_per_second

    def _hold(self, opened: OpenRequest, token: str) -> None:
        if len(self._open.get(token, ())) >= self._limits.streams:
            raise TooMany("streams", f"this token has {self._limits.streams} streams open (limits.streams); close some")
        opened.token = token
        self._open.setdefault(token, set()).add(opened)
        if self._reviewer is None:
            self._reviewer = asyncio.create_task(self._review())

    def leave(self, opened: OpenRequest) -> None:
        if opened.token:
            self._open[opened.token].discard(opened)
            if not self._open[opened.token]:
                del self._open[opened.token]
            opened.token = None
        if self._reviewer and not self._open:
            self._reviewer.cancel()
            self._reviewer = None

    async def _review(self) -> None:
        with revoking.watch(self.store) as watch:
            while await watch.wait():
                try:
                    for token in list(self._open):
                        await self._recheck(token)
                except Exception as error:
                    logger.warning("cannot check the open streams' tokens yet: %s", error)
                    await asyncio.sleep(1)
                    watch.event.set()

    async def _recheck(self, token: str) -> None:
        alike: dict[tuple[str | None, str | None], list[OpenRequest]] = {}
        for opened in self._open.get(token, ()):
            alike.setdefault((opened.from_sandbox, opened.session), []).append(opened)
        for (from_sandbox, session), found in alike.items():
            try:
                now = await self._plane.authenticator.authenticate(token, from_sandbox)
                if session and not await console_sessions.is_open(self.store, session):
                    raise session_ended()
            except Unauthorized as refusal:
                for opened in found:
                    opened.end(refusal)
                continue
            for opened in found:
                try:
                    authorize.require_kept_rights(opened.who or now, now)
                except Unavailable as changed:
                    opened.end(changed)
