"""One thread in this sandbox: its turns, its steering, its stop."""

import asyncio
import os
import time
from collections.abc import Awaitable
from contextlib import suppress

from sandboxd import harnesses
from sandboxd.errors import Invalid, Problem
from sandboxd.harnesses import Harness, Outcome, Spec
from sandboxd.rules.event_types import CheckEnded
from sandboxd.rules.link_messages import CheckCommand, CommandParams, CommandResult, MessageText, TurnCommand
from sandboxd.runner.checkpoints.capture import Checkpoints
from sandboxd.runner.checkpoints.turns import TurnCheckpoints
from sandboxd.runner.context import Context
from sandboxd.runner.harness_host import HarnessHost
from sandboxd.runner.log.journal import Journal
from sandboxd.runner.memory import ToolWatch
from sandboxd.runner.turns.attachments import Attachments
from sandboxd.runner.turns.check import run_check
from sandboxd.runner.turns.limit_failures import LimitFailures, failure
from sandboxd.runner.warm_harnesses import WarmHarnesses

POLITE = 1.5  # seconds that a stop gives the harness for each of interrupting and closing


async def _attempt(work: Awaitable[None], seconds: float) -> None:
    """Give `work` that long, and ignore its failure: the harness is about to be killed anyway."""
    with suppress(Exception):
        async with asyncio.timeout(seconds):
            await work


class Thread:
    def __init__(self, context: Context, warm_harnesses: WarmHarnesses, checkpoints: Checkpoints, id: str) -> None:
        if not id.replace("-", "").replace("_", "").isalnum():
            raise Invalid("invalid_request", f"{id!r} is not a thread id.")
        self._context, self._warm_harnesses, self._id = context, warm_harnesses, id
        self._journal = Journal(context, id)
        self._checkpoints = TurnCheckpoints(context, checkpoints, self._journal, id)
        self.host = HarnessHost(context, id)
        self._harness: Harness | None = None
        self._attachments: Attachments | None = None
        self._project: dict[str, str] | None = None  # the project's variables as the harness got them
        self._turn: asyncio.Task[None] | None = None
        self._steers: list[asyncio.Task[None]] = []
        self._prompted = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.ended_at = 0.0
        """When its last turn ended."""
        self._stopping = False
        self._order = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._turn is not None and not self._turn.done()

    async def command(self, command: CommandParams) -> CommandResult:
        """Carry out a command of the control plane, in order.

        Nothing here waits on a harness or on the log without a deadline, so a stop is never held up.
        """
        async with self._order:
            match command["op"]:
                case "turn" | "check":
                    if self.running:  # the control plane has given that turn up
                        await self._stop()
                    self._begin(command)
                case "steer":
                    if self.running and (command["turn"], command["attempt"]) == self._position:
                        self._queue_steer(command["message"])
                case "permission":
                    if self._harness:
                        answer = command["request_id"], command["allow"], command.get("message") or ""
                        self._context.background(self._harness.permit(*answer))
                case "stop":
                    return {"left": await self._stop()}
                case op:
                    raise Invalid("invalid_request", f"This runner has no command {op!r}.")
        return {}

    async def abort(self, reason: str, detail: str) -> None:
        """End the thread's processes on the runner's own account."""
        async with self._order:
            running = self.running
            await self._stop()
            if running:
                self._journal.write(Outcome("failed", reason, detail).event())

    @property
    def _position(self) -> tuple[int, int]:
        return self._journal.turn, self._journal.attempt

    def _begin(self, command: TurnCommand | CheckCommand) -> None:
        if self._idle:
            self._idle.cancel()
        self._journal.begin(command["turn"], command["attempt"])
        self._prompted.clear()
        self._turn = self._context.background(self._run(command))

    async def _run(self, command: TurnCommand | CheckCommand) -> None:
        causes = LimitFailures(self._context)
        self._context.turns_running += 1
        try:
            try:
                await self._checkpoints.begin(command)
                outcome = await (self._converse(command) if command["op"] == "turn" else self._check(command))
            except Exception as error:
                outcome = failure(error)
            if isinstance(outcome, Outcome):
                child = self.host.child
                outcome = causes.name(outcome, child.popen.returncode if child else None)
            if not self._stopping:
                self._journal.flush()
                await self._checkpoints.end()
        finally:
            self._context.turns_running -= 1
            self.ended_at = time.monotonic()
            while self._steers:
                self._steers.pop().cancel()
        if not self._stopping:
            self._journal.write(outcome.event() if isinstance(outcome, Outcome) else outcome)
            self._rest()

    async def _check(self, command: CheckCommand) -> CheckEnded:
        spec = Spec.from_wire(command["spec"])
        self._give_variables(spec, command.get("traceparent"))
        await self.host.prepare(spec.cwd, spec.read_only)
        return await run_check(self.host, self._context.environment.secrets, command["command"], command["seconds"])

    def _give_variables(self, spec: Spec, traceparent: str | None) -> None:
        self.host.variables = self._context.environment.identity("thread", spec.token) | {
            "SANDBOXD_TOKEN": spec.token,
            "SANDBOXD_THREAD_ID": self._id,
            "SANDBOXD_PROJECT_ID": spec.project_id or "",
        }
        if traceparent:
            self.host.variables["TRACEPARENT"] = traceparent

    async def _converse(self, command: TurnCommand) -> Outcome:
        if self._journal.was_sent():
            return Outcome("failed", "sandbox_lost", "The sandbox restarted during this turn, which is not run again.")
        spec = Spec.from_wire(command["spec"])
        if not self.host.folder.exists() and (warmed := await self._warm_harnesses.claim(spec, self._id)):
            self.host, self._harness = warmed
        await self._drop_outdated_harness()
        host = self.host
        host.journal, host.tools = self._journal, ToolWatch(self._context.system, self._tell_agent)
        self._give_variables(spec, command.get("traceparent"))
        if not (self._harness and host.live):
            self._harness = harnesses.create(spec, host)
        await host.prepare(spec.cwd, spec.read_only, own_home=spec.acp is not None, shell=spec.has_shell)
        harness, messages = self._harness, command["messages"]
        self._attachments = Attachments(self._context, self._id, spec.token)
        await self._attachments.fetch(command.get("attachments", ()))
        if spec.provider == "shell":
            host.variables |= self._attachments.variables(messages)
            texts = [message["text"] for message in messages]
        else:
            texts = [await self._attachments.hand_over(harness, message) for message in messages]
        self._prompted.set()
        return await harness.run([message["id"] for message in messages], "\n\n".join(texts))

    async def _drop_outdated_harness(self) -> None:
        """End a harness whose environment has a secret that has since changed. The next resumes its conversation."""
        project = self._context.environment.identity("thread", "")
        if self._harness and self._project not in (None, project):
            await self._close(10)
            if self.host.child:
                self.host.child.kill()
                await self.host.child.wait()
        self._project = project

    def _queue_steer(self, message: MessageText) -> None:
        self._steers.append(self._context.background(self._steer(message, self._steers[-1:])))

    def _tell_agent(self, text: str) -> None:
        """Steer the agent with a message of the runner's own, whose id means nothing to the control plane."""
        self._queue_steer({"id": f"runner-{os.urandom(6).hex()}", "text": text})

    async def _steer(self, message: MessageText, earlier: list[asyncio.Task[None]]) -> None:
        await self._prompted.wait()
        if earlier:
            await asyncio.wait(earlier)
        if (harness := self._harness) and self._attachments and not self._stopping:
            with suppress(Problem, OSError):  # It then opens the next turn, which says why its files did not come.
                text = await self._attachments.hand_over(harness, message)
                await harness.steer(message["id"], text, message.get("urgency"))

    async def _stop(self) -> list[int]:
        self._stopping = True
        try:
            self._context.system.remember(self.host.mark)
            if self._turn and self.running:
                if self._harness and self._prompted.is_set():
                    await _attempt(self._harness.interrupt(), POLITE)
                self._turn.cancel()
                await asyncio.wait([self._turn], timeout=POLITE)
            await self._close(POLITE)
            left = await self._context.processes.end([self.host.mark])
            self._journal.flush()
            self._checkpoints.end_soon()
            self._context.background(self.retire())
            return left
        finally:
            self._stopping = False

    async def end_harness(self) -> None:
        """End an idle harness, so that the next turn reads its conversation from the files again."""
        await self._checkpoints.ended()
        await self._close(POLITE)
        if self.host.child:
            self.host.child.kill()
            await self.host.child.wait()

    async def _close(self, seconds: float) -> None:
        if harness := self._harness:
            self._harness = None
            await _attempt(harness.close(), seconds)

    def _rest(self) -> None:
        if self._idle:
            self._idle.cancel()
        if self.host.live or self.host.read_only:
            self._idle = asyncio.get_running_loop().call_later(
                self._context.idle_seconds, lambda: self._context.background(self.retire())
            )

    async def retire(self) -> None:
        """Give back an idle harness's memory. Background jobs stay."""
        async with self._order:
            if self.running:
                return
            own, commands = self.host.harness_processes()
            if commands:  # a harness takes the commands that it still holds down with it
                self._rest()
                return
            await self._close(10)
            if own and self.host.child:
                self.host.child.kill()
            with suppress(OSError):
                await self.host.clear_copy()
