"""Carries a sandbox's stored commands over one link, each thread's in order, and forgets those that are done."""

import asyncio
import logging
from dataclasses import dataclass

from sandboxd.control.auth.signing import Signer
from sandboxd.control.checkpoints import recording
from sandboxd.control.links import turn_spec
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.control.trees import Trees
from sandboxd.errors import Problem, internal_fault
from sandboxd.gateway.server import Gateway
from sandboxd.link.session import Link, LinkClosed
from sandboxd.rules.link_messages import CommandParams
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees import attempts
from sandboxd.store import sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.tasks import TaskSet

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _QueuedCommand:
    command: turn_spec.StoredCommand
    params: asyncio.Task[CommandParams | Problem | None]
    gone: asyncio.Event


class CommandSender:
    def __init__(
        self, trees: Trees, gateway: Gateway, signer: Signer, library: AgentLibrary, sandbox: Sandbox, link: Link
    ) -> None:
        self._trees, self._gateway, self._signer, self._library = trees, gateway, signer, library
        self._sandbox, self._link = sandbox, link
        self._sent: set[int] = set()
        self._tasks = TaskSet()
        self._lines: dict[str, list[_QueuedCommand]] = {}
        """Each thread's commands that have yet to leave."""

    def unsent(self, tx: Tx) -> list[turn_spec.StoredCommand]:
        waiting = sandboxes.waiting_commands(tx, self._sandbox.id)
        self._sent &= {row.id for row in waiting}
        return [
            turn_spec.load(tx, row.id, row.op, row.thread_id, row.body) for row in waiting if row.id not in self._sent
        ]

    def send(self, sandbox: Sandbox, commands: list[turn_spec.StoredCommand]) -> None:
        """Queue commands for the runner.

        Building one's parameters may wait for a git host. That holds up only its own thread's later commands, and never
        a stop.
        """
        self._sandbox = sandbox  # A spare gets its source only when it is claimed.
        for command in commands:
            self._sent.add(command.id)
            line = self._lines.setdefault(command.thread_id, [])
            if command.op == "stop":
                self._gateway.cut([command.thread_id])
                for earlier in line:
                    if earlier.command.op in ("turn", "steer", "check"):
                        earlier.params.cancel()
            line.append(
                queued := _QueuedCommand(command, self._tasks.start(self._build_params(command)), asyncio.Event())
            )
            self._tasks.start(self._call(queued, line[-2] if len(line) > 1 else None))

    async def _build_params(self, command: turn_spec.StoredCommand) -> CommandParams | Problem | None:
        try:
            params = await turn_spec.params_of(self._signer, self._library, command)
            if params and self._sandbox.kind == "cloud" and (params["op"] == "turn" or params["op"] == "check"):
                params["checkpoint"] = recording.rules_for(self._library.config.limits, self._sandbox, command.thread)
            return params
        except Problem as problem:
            return problem
        except Exception:
            logger.exception("building a command for thread %s failed", command.thread_id)
            return internal_fault()

    async def _call(self, queued: _QueuedCommand, ahead: _QueuedCommand | None) -> None:
        command, problem = queued.command, None
        await asyncio.wait([queued.params])
        if ahead:
            await ahead.gone.wait()
        # Nothing is awaited from here to the call's start, so the next in line cannot pass it.
        queued.gone.set()
        self._lines[command.thread_id].remove(queued)
        if not self._lines[command.thread_id]:
            del self._lines[command.thread_id]
        try:
            params = None if queued.params.cancelled() else queued.params.result()
            if isinstance(params, Problem):
                raise params
            if params and (left := (await self._link.call("command", params)).get("left")):
                problem = Problem("stop", f"these processes could not be ended: {str(left)[:200]}")
        except LinkClosed:
            return
        except Problem as refusal:
            problem = refusal
        try:
            await self._trees.store.write(self._finish, command, problem)
        except Problem as error:
            self._link.close(error.message)  # The next link sends the command again.

    def _finish(self, tx: Tx, command: turn_spec.StoredCommand, problem: Problem | None) -> None:
        if problem and command.op in ("turn", "check", "stop"):
            with self._trees.locked(tx, threads.get(tx, command.thread_id).root_id) as tree:
                thread = tree.threads.get(command.thread_id)
                if thread and command.op == "stop":
                    tree.log(thread, {"type": "stop.failed", "message": problem.message})
                elif thread and "attempt" in command.body and attempts.is_current(thread, command.body["attempt"]):
                    attempts.attempt_ended(tree, thread, False, problem.code, problem.message, None)
            lifecycle.lock_as_keeper(tx, self._sandbox)
        sandboxes.finish_command(tx, self._sandbox.id, command.id, announce=command.op == "stop")

    async def drain(self, seconds: float) -> None:
        await self._tasks.wait(seconds)

    def close(self) -> None:
        self._tasks.cancel()
