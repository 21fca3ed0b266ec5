"""What the adapters of coding agents share: the life of the process, of a turn and of a message."""

import asyncio
import contextlib
import json
import os
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandboxd.errors import Problem
from sandboxd.harnesses import long_commands, mcp, read_only, repository
from sandboxd.harnesses.base import AdapterHost, Harness, Outcome, Process, Spec
from sandboxd.harnesses.channel import Channel, Json
from sandboxd.harnesses.images import Image
from sandboxd.harnesses.recovery import Recovery
from sandboxd.harnesses.repository import mcp_files, skills
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.link_messages import Abilities, McpServer, Urgency
from sandboxd.rules.retries import should_retry
from sandboxd.rules.thinking import THINKING_LEVELS
from sandboxd.tasks import TaskSet

_START_SECONDS = 120
_CUT_IN_SECONDS = 10
_RECHECK_SECONDS = 0.5


def nearest_level(level: str, offered: list[str]) -> str:
    """The thinking level closest to the one asked for; of two as close, the lower."""
    ranks = {name: rank for rank, name in enumerate(THINKING_LEVELS)} | {"none": 0}
    known = [name for name in offered if name in ranks]
    if not known or level not in ranks:
        return level
    return min(known, key=lambda name: (abs(ranks[name] - ranks[level]), ranks[name]))


def text_of(content: Any) -> str:
    """The text in a string or a list of content blocks."""
    if isinstance(content, list):
        return "\n".join(block.get("text") or f"[{block.get('type')}]" for block in content)
    return str(content or "")


def _whole_characters(text: str) -> str:
    """Replace lone surrogates. JSON can hold half of a surrogate pair, which no harness or model API takes."""
    return text.encode(errors="replace").decode()


class Agent(Harness):
    """The base class of the adapters of coding agents.

    A subclass speaks one protocol. `launch` needs no thread, so that it can be done ahead; `configure` does.
    """

    title: str
    can_warm = True
    can_steer = True
    can_move_commands = False
    """In a sandbox, its shell tool obeys `long_commands.SIGNAL`."""
    hides_statuses = False
    """Its errors may lack the API's status, so that a refused request looks like an outage."""
    fixed_at_launch: tuple[str, ...] = ("provider", "gateway", "read_only", "tools", "skills", "fork_of", "acp")
    channel: Channel

    def __init__(self, spec: Spec, host: AdapterHost) -> None:
        super().__init__(spec, host)
        self.turn: Turn | None = None
        self.repository = repository.Configuration()
        """What the repository gives this conversation. A process that is started ahead gets none of it."""
        self._launched_env: dict[str, str] | None = None
        self.tasks = TaskSet()
        """What waits on the present process, and ends with it."""
        self._configured = False
        self._sending = asyncio.Lock()
        self._unreadable: set[str] = set()
        self._images: dict[str, list[Image]] = {}
        self._permissions: dict[str, Callable[[bool, str], Json]] = {}

    @abstractmethod
    async def launch(self) -> None:
        """Call `spawn`, and wait until the process answers."""

    @abstractmethod
    async def configure(self) -> None:
        """Start, resume or fork the conversation, as `spec` says."""

    @abstractmethod
    async def prompt(self, turn: Turn, ids: list[str], text: str) -> None:
        """Send a message, whether the harness is idle or busy, and note it in `turn.unread`."""

    @abstractmethod
    async def handle(self, message: Json) -> None:
        """Take one message from the harness. It must not wait for an answer, which would come the same way."""

    @abstractmethod
    def describe(self, message: Json) -> tuple[str, bool]:
        """A message's kind, and whether either side waits on it, so that a turn cannot do without it."""

    @abstractmethod
    async def abort(self, *, drop_queued: bool) -> None:
        """Ask the harness to end its present turn."""

    def needs_new_process(self) -> bool:
        """Whether `repository` has something that the harness reads only as it starts."""
        return False

    async def cut_short(self, turn: Turn) -> None:
        """End the harness's present turn and the tool that it waits for, and drop what it has not read."""
        await self.abort(drop_queued=True)

    async def has_more(self, turn: Turn) -> bool:
        """After the harness ended a turn of its own: whether a steer has started another, or will."""
        return False

    async def compact(self) -> bool:
        """Have the conversation summarised before the next prompt. False if that cannot be done, or has been."""
        return False

    def history_files(self) -> list[Path] | None:
        """The JSON lines that hold the conversation, oldest first. None if we cannot read them: see `start_over`."""
        return None

    @property
    def has_earlier_turns(self) -> bool:
        """Whether `start_over` would leave anything behind, besides this turn's work."""
        return False

    def start_over(self) -> Callable[[], None]:
        """Have the next start open a new conversation that is told the old one as text. Returns what undoes that."""
        raise NotImplementedError

    async def run(self, ids: list[str], text: str) -> Outcome:
        turn = Turn(self.host)
        recovery = Recovery(self, turn, _whole_characters(text))
        self._unreadable.clear()
        try:
            async with self._sending:
                await self.start()
                self.turn = turn
                await self._send(turn, ids, text)
            while self.turn:
                await self.channel.unless_ended(turn.idle.wait())
                async with self._sending:
                    turn.idle.clear()
                    if await self.has_more(turn):
                        continue
                    if turn.cut_in and not turn.interrupted:
                        await self._go_on_with_steers(turn)
                        continue
                    if (nudge := await recovery.next_prompt()) and not turn.interrupted:
                        turn.failure = turn.given_up = None
                        turn.idle.clear()
                        await self.prompt(turn, [], _whole_characters(nudge))
                    else:
                        self.turn = None
                        await recovery.settle()
        except Problem as problem:
            turn.failure = problem.code, problem.message
            await self.close()
        except asyncio.CancelledError:
            self._configured = False  # It may be in mid-turn, so the next run replaces it.
            self._launched_env = None
            raise
        finally:
            self.turn = None
            self._permissions.clear()
            self._images.clear()
        return await turn.end()

    def attach(self, id: str, images: list[Image]) -> None:
        if self.abilities.get("images", True):
            self._images[id] = images

    async def steer(self, id: str, text: str, urgency: Urgency | None = None) -> bool:
        if urgency == "now":
            async with self._sending:
                turn = self.turn
            if turn:  # An interruption would drop a prompt that the harness has not taken yet.
                await turn.begun.wait()
        async with self._sending:
            if not (turn := self.turn) or turn.given_up or not self.channel.is_open:
                return False
            if not (self.can_steer or urgency == "now" or turn.cut_in):
                return False
            turn.steers[id] = _whole_characters(text)
            if turn.cut_in:
                return True
            # After a failure here it stays unconsumed, which the control plane reports.
            with contextlib.suppress(Problem, TimeoutError):
                if urgency == "now":
                    turn.cut_in = True
                    await asyncio.wait_for(self.cut_short(turn), _CUT_IN_SECONDS)
                else:
                    await self._send(turn, [id], text)
            if urgency == "soon" and self.can_move_commands and not self.host.local:
                self.tasks.start(self._make_way(turn, id))
            return True

    async def _go_on_with_steers(self, turn: Turn) -> None:
        """After an interruption for a message, send that message and all others that the harness has not taken."""
        steers, turn.steers = turn.steers, {}
        turn.cut_in, turn.failure, turn.given_up = False, None, None
        turn.unread.clear()
        turn.begun.clear()
        turn.idle.clear()
        self._permissions.clear()
        await self._send(turn, list(steers), "\n\n".join(steers.values()))

    async def _make_way(self, turn: Turn, id: str) -> None:
        """Until the harness has taken this message, move the long commands that keep it waiting to the background."""
        while self.turn is turn and id in turn.steers:
            if long_commands.should_move(turn.tools.values(), self.spec.foreground_seconds, time.monotonic()):
                self.host.signal_commands(long_commands.SIGNAL)
            await asyncio.sleep(_RECHECK_SECONDS)

    async def interrupt(self) -> None:
        if turn := self.turn:
            turn.interruption.set()
            turn.given_up = "stopped", "The turn was interrupted."
            with contextlib.suppress(Problem, TimeoutError):
                async with asyncio.timeout(2):
                    await self.abort(drop_queued=True)

    async def close(self) -> None:
        self._launched_env, self._configured = None, False
        if hasattr(self, "channel"):
            await self.channel.close()
        self.tasks.cancel()

    async def permit(self, request_id: str, allow: bool, message: str) -> None:
        if answer := self._permissions.pop(request_id, None):
            self.channel.send(answer(allow, message))

    async def warm(self) -> None:
        if self.can_warm and not self.host.local:
            async with asyncio.timeout(_START_SECONDS):
                await self.launch()

    def claim(self, spec: Spec) -> bool:
        if any(getattr(spec, name) != getattr(self.spec, name) for name in self.fixed_at_launch):
            return False
        if not self._alive or self._configured or Path(spec.cwd or self.host.cwd) != self.host.cwd:
            return False
        self.spec = spec
        return True

    @property
    def _alive(self) -> bool:
        return self._launched_env is not None and self.channel.is_open

    async def start(self) -> None:
        """Make sure that the process runs and has the conversation open."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                if not self._alive:
                    await self.close()
                if not self._configured:
                    await self._read_repository()
                    if not self._alive:
                        await self.launch()
                    await self.configure()
                    self._configured = True
                    spec = self.spec = replace(self.spec, takes_over=False)
                    await self.host.emit(
                        {
                            "type": "harness.started",
                            "provider": spec.provider,
                            "model": spec.model,
                            "thinking": spec.thinking,
                        }
                    )
                    if configured := self.repository.event(spec):
                        await self.host.emit(configured)
        except TimeoutError:
            raise Problem("crash", f"{self.title} did not start within {_START_SECONDS} seconds.") from None

    async def _read_repository(self) -> None:
        """Read the repository's configuration, and end a process that was started ahead if it cannot take that."""
        if self.spec.config_commit:  # git will run, and the runner takes a thread's latest process for its harness.
            await self.close()
        self.repository = await repository.load(self.spec, self.host, self.start_process)
        if self._alive and self.needs_new_process():
            await self.close()

    async def _take(self, message: Json) -> None:
        kind, essential = self.describe(message)
        async with self.reading(kind, essential=essential):
            await self.handle(message)

    async def _send(self, turn: Turn, ids: list[str], text: str) -> None:
        for id in ids:
            await self.host.emit({"type": "message.sent", "message_id": id})
        await self.prompt(turn, ids, _whole_characters(skills.expand(text, self.repository.skills)))

    # What follows is for subclasses.

    async def start_process(self, argv: list[str], env: dict[str, str]) -> Process:
        try:
            return await self.host.spawn(argv, env)
        except FileNotFoundError:
            fix = "Install it on this machine" if self.host.local else "Use an image that has it"
            raise Problem("missing_harness", f"There is no `{argv[0]}` on PATH. {fix}.") from None

    async def spawn(self, argv: list[str], env: dict[str, str]) -> None:
        """Start the harness itself."""
        self.channel = Channel(self.title, await self.start_process(argv, env), self._take)
        self._launched_env = dict(self.host.env)

    @contextlib.asynccontextmanager
    async def reading(self, kind: str, *, essential: bool = False) -> AsyncIterator[None]:
        """Log an error in reading what the harness sent, once a turn for each kind. If it is essential, fail the turn.

        Another version of the harness, as on someone's own machine, may have changed the message.
        """
        try:
            yield
        except Exception as error:
            what = f"sandboxd cannot read a `{kind[:80]}` message from {self.title} ({repr(error)[:200]})"
            if kind not in self._unreadable:
                self._unreadable.add(kind)
                with contextlib.suppress(Exception):  # The error may be that the log cannot be written.
                    warning = f"{what}." if essential else f"{what}: skipped."
                    await self.host.emit({"type": "harness.warning", "message": warning})
            if essential:
                self.channel.give_up(Problem("crash", f"{what}. Use the version that sandboxd's images have."))

    async def resend_steers(self, turn: Turn) -> bool:
        """Send again, once, the steers that an idle harness has dropped unread. False if there are none."""
        if turn.cut_in:  # They go with the message that cut in.
            return False
        dropped = [(key, ids) for key, ids in turn.unread.items() if turn.steers.keys() & ids and not turn.interrupted]
        for key, ids in dropped:
            del turn.unread[key]
            await self.prompt(turn, ids, turn.steers.pop(ids[0]))
        return bool(dropped)

    @property
    def live_turn(self) -> Turn | None:
        """The turn that the harness's messages belong to. What it replays as it resumes belongs to none."""
        return self.turn if self._configured else None

    def images_of(self, ids: list[str]) -> list[Image]:
        return [image for id in ids for image in self._images.get(id, ())]

    def late_env(self) -> dict[str, str]:
        """The thread's variables that a process started ahead does not have."""
        return dict(self.host.env.items() - (self._launched_env or {}).items())

    @property
    def unattended(self) -> bool:
        return not self.host.local or self.host.bypass_permissions

    @property
    def abilities(self) -> Abilities:
        """The abilities of the thread's own model, which is the first in the spec."""
        return next(iter(self.spec.models.values()), Abilities())

    @property
    def upstream_url(self) -> str:
        return f"{self.host.gateway_url}/models/{self.spec.upstream}"

    def instructions(self) -> str:
        """The harness's instructions: ours, then the repository's."""
        closed = read_only.refusal(self.host, self.host.off_limits)  # Codex cannot be told why a call was declined.
        return "\n\n".join(filter(None, (self.spec.instructions, closed, self.repository.instructions)))

    def mcp_servers(self) -> dict[str, McpServer]:
        """The MCP servers that the harness is to have."""
        image = {} if self.host.local else mcp_files.of_image(self.spec)
        gateway = mcp.with_gateway(self.spec.mcp, self.host.gateway_url, self.spec.token)
        return mcp_files.without_denied(image | self.repository.mcp | gateway, self.repository.denied)

    async def mcp_failed(self, name: str, cause: object) -> None:
        message = f"The MCP server {name!r} did not start, so its tools are missing: {str(cause)[:1000]}"
        await self.host.emit({"type": "harness.warning", "message": message})

    def recall(self, thread: str | None = None) -> Json:
        """What `remember` last saved, for this thread or another."""
        try:
            folder = self.host.state_of(thread) if thread else self.host.state
            return dict(json.loads((folder / f"{self.spec.provider}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def remember(self, **facts: Any) -> None:
        draft = self.host.state / f"{self.spec.provider}.json.new"
        draft.write_text(json.dumps(facts))
        draft.replace(draft.with_suffix(""))

    async def ask_permission(self, tool: str, input: Any, answer: Callable[[bool, str], Json]) -> None:
        """Ask a person to permit something that the harness wants to do.

        `answer` makes the harness's reply from a person's decision and message.
        """
        if self.unattended or not self.turn:
            self.channel.send(answer(self.unattended, "No turn is running."))
            return
        id = os.urandom(4).hex()
        self._permissions[id] = answer
        await self.host.emit({"type": "permission.requested", "request_id": id, "tool": tool, "input": input})

    def retrying(self, turn: Turn, reason: str, detail: str, delay: float = 0) -> None:
        """Count the harness's retry of a call that the provider refused, and stop it if that is hopeless or too slow.

        A cut connection is not reported here. It may be our own server restarting, and gets every retry.
        """
        turn.retries += 1
        worth_it = should_retry(reason, detail, turn.retries, delay, can_fail_over=self.spec.can_fail_over)
        if not (turn.interrupted or worth_it):
            turn.given_up = reason, detail
            self.tasks.start(self._give_up())

    async def _give_up(self) -> None:
        with contextlib.suppress(Problem):
            await self.abort(drop_queued=False)

    async def report_usage(self, model: str | None, *, input: int, output: int, read: int, written: int) -> None:
        """Log a model call that the gateway did not count: one of a local thread on its own login.

        `input` includes the cache's.
        """
        if not self.spec.gateway and (input or output):
            await self.host.emit(
                {
                    "type": "model.call",
                    "upstream": self.spec.upstream,
                    "model": model or self.spec.model,
                    "input_tokens": input,
                    "output_tokens": output,
                    "cache_read_tokens": read,
                    "cache_write_tokens": written,
                }
            )
