"""The runner: answers the control plane over one link after another."""

from __future__ import annotations

import asyncio
import os
import resource
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from sandboxd.link.session import Calls, Link, Streams
from sandboxd.runner import home
from sandboxd.runner.checkpoints.capture import Checkpoints
from sandboxd.runner.context import Context
from sandboxd.runner.disk import Disk
from sandboxd.runner.guards import memory_limit
from sandboxd.runner.isolation import reaches
from sandboxd.runner.jobs import Jobs
from sandboxd.runner.services.start_command import StartCommand
from sandboxd.runner.settings import Settings
from sandboxd.runner.tunnels import Tunnels

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import (
        CheckpointParams,
        CheckpointResult,
        CommandParams,
        CommandResult,
        ExecParams,
        ExecResult,
        HelloParams,
        HelloResult,
        NoParams,
        RewindParams,
        StatusResult,
        WarmParams,
        WarmResult,
    )
    from sandboxd.runner.checkpoints.rewind import Rewinder
    from sandboxd.runner.threads import Thread
    from sandboxd.runner.warm_harnesses import WarmHarnesses

__all__ = ["Settings", "run"]

REMEMBERED = 10_000  # commands whose results are kept for a resend
EVERY_MARK = range(-1, 2**63)  # -1 is none


class Runner:
    """Handles the control plane's calls in one sandbox.

    What threads need is imported with the first of them, so that `hello` and `exec` do not wait for it.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._boot = os.urandom(12).hex()
        self._jobs = Jobs(context)
        self._start_command = StartCommand(context, self._jobs)
        self._disk = Disk(context)
        self._checkpoints = Checkpoints(context)
        self._threads: dict[str, Thread] = {}
        self._results: dict[int, asyncio.Task[CommandResult]] = {}
        self._resuming: asyncio.Task[None] | None = None  # a rewind that the last runner left unfinished
        self._sending: asyncio.Task[None] | None = None
        self._stopped = False  # a stop has left no thread that could use a warm harness
        self._used = False  # since the last `status`
        if context.settings.isolated:
            context.system.protect()
            context.background(self._disk.watch(self._abort_all))
            if memory_limit.is_needed():
                context.background(memory_limit.watch(context.system))

    @cached_property
    def _warm_harnesses(self) -> WarmHarnesses:
        from sandboxd.runner.warm_harnesses import WarmHarnesses

        return WarmHarnesses(self._context)

    @cached_property
    def _rewinder(self) -> Rewinder:
        from sandboxd.runner.checkpoints.rewind import Rewinder

        return Rewinder(self._context, self._checkpoints, self._jobs)

    def serve(self, link: Link) -> None:
        async def hello(params: HelloParams) -> HelloResult:
            answer = self._hello(link, params)
            if self._checkpoints.was_cut_off_in_rewind():
                self._resuming = self._context.background(self._rewinder.resume())
            return answer

        calls: Calls = {"hello": hello, "command": self._command, "exec": self._exec, "status": self._status}
        streams: Streams = {"process": self._jobs.process}
        if self._context.settings.isolated:
            calls["start"] = self._start_command.call
            streams["connect"] = self._context.tunnels.connect
            streams["piece"] = self._checkpoints.outbox.send
            calls |= {"checkpoint": self._checkpoint, "pieces": self._checkpoints.pieces, "rewind": self._rewind}
        link.serve({**calls, "warm": self._warm, "reaches": reaches}, streams)

    def _hello(self, link: Link, params: HelloParams) -> HelloResult:
        from sandboxd.harnesses import installed

        context = self._context
        context.environment.configure(params)
        context.idle_seconds = params.get("harness_idle_seconds") or context.idle_seconds
        self._disk.limit = params.get("disk_limit") or 0
        if (acked := params.get("acked")) and acked["spool"] == context.spool.id:
            context.spool.acknowledge(acked["seq"])
        if context.tunnels.link is not link:
            if self._sending:
                self._sending.cancel()
            context.tunnels.use(link)
            self._sending = context.background(self._carry(link))
        return {
            "boot": self._boot,
            "spool": context.spool.id,
            "version": context.settings.bundle.name,
            "providers": installed(),
            "landlock": context.system.landlock,
        }

    async def _carry(self, link: Link) -> None:
        await asyncio.sleep(0)  # the answer to `hello` goes first
        sending = self._context.background(self._context.spool.send(link))
        try:
            await link.wait_closed()
            self._context.tunnels.use(None)
        finally:
            sending.cancel()

    async def _command(self, command: CommandParams) -> CommandResult:
        self._used = True
        if command["id"] not in self._results:
            self._results[command["id"]] = self._context.background(self._obey(command))
            if len(self._results) > REMEMBERED:
                del self._results[next(iter(self._results))]
        return await asyncio.shield(self._results[command["id"]])

    async def _obey(self, command: CommandParams) -> CommandResult:
        from sandboxd.runner.idle_harnesses import end_when_memory_is_short
        from sandboxd.runner.threads import Thread

        if (id := command["thread"]) not in self._threads:
            self._threads[id] = Thread(self._context, self._warm_harnesses, self._checkpoints, id)
            if len(self._threads) == 1:
                watch = end_when_memory_is_short(self._context.system, self._threads.values(), self._warm_harnesses)
                self._context.background(watch)
        if command["op"] == "turn":
            self._stopped = False
            self._warm_harnesses.expire_later()
        result = await self._threads[id].command(command)
        if command["op"] == "stop" and not any(each.running or each.host.live for each in self._threads.values()):
            self._stopped = True
            await self._warm_harnesses.clear()
        return result

    async def _exec(self, params: ExecParams) -> ExecResult:
        self._used = True
        if self._resuming:
            await asyncio.wait([self._resuming])
        running = self._jobs.exec(params)
        return await (asyncio.shield(self._context.background(running)) if params.get("to_the_end") else running)

    async def _checkpoint(self, params: CheckpointParams) -> CheckpointResult:
        if "rules" not in params:
            return {"pending": self._checkpoints.pending()}
        return {"files": await self._checkpoints.files(params["rules"]), "pending": self._checkpoints.pending()}

    async def _rewind(self, params: RewindParams) -> CheckpointResult:
        self._used = True
        rewinding = self._rewinder.rewind(params, self._threads.get(params["thread"]))
        await asyncio.shield(self._context.background(rewinding))
        return {"pending": self._checkpoints.pending()}

    async def _warm(self, params: WarmParams) -> WarmResult:
        if self._stopped:
            return {"ready": False}
        return {"ready": await asyncio.shield(self._context.background(self._warm_harnesses.warm(params["provider"])))}

    async def _status(self, params: NoParams) -> StatusResult:
        busy = self._busy()
        stale, self._used = busy or self._used, busy
        return {"busy": busy, "disk_bytes": await self._disk.size(stale) if self._context.settings.isolated else 0}

    def _busy(self) -> bool:
        context, hosts = self._context, [thread.host for thread in self._threads.values()]
        if self._jobs.marks or any(thread.running for thread in self._threads.values()):
            return True
        marks = EVERY_MARK if os.getpid() == 1 else {host.mark for host in hosts}
        live = {entry.pid for entry in context.system.processes(marks)}
        live -= {os.getpid(), *context.processes.tools}
        live -= {entry.pid for host in hosts for entry in host.harness_processes()[0]}
        if not live:
            return False
        in_background = [*self._warm_harnesses.marks, *self._start_command.marks]
        return bool(live - {entry.pid for entry in context.system.processes(in_background)})

    async def _abort_all(self, detail: str) -> None:
        await asyncio.gather(*(thread.abort("disk", detail) for thread in self._threads.values()))

    async def close(self) -> None:
        context, detail = self._context, "`sandboxd host` was ended during this turn."
        aborts = [thread.abort("sandbox_lost", detail) for thread in self._threads.values()]
        await asyncio.gather(*aborts, context.processes.end(set(self._jobs.marks), grace=0))
        context.tasks.cancel()
        context.tunnels.close()
        context.spool.close()


async def _compile_cli(context: Context) -> None:
    """Compile the bundled CLI to bytecode.

    A server on another Python sends no bytecode, and confined threads cannot write any.
    """
    package = context.settings.bundle / "sandboxd"
    if package.is_dir() and not (package / f"cli/__pycache__/dispatch.{sys.implementation.cache_tag}.pyc").exists():
        await asyncio.sleep(1)
        with suppress(OSError):
            await context.processes.tool(sys.executable, "-IS", "-m", "compileall", "-q", str(package))


async def run(links: AsyncIterator[Link], settings: Settings) -> None:
    """Serve each link in turn. When there are no more, or on cancellation, end every thread's processes."""
    with suppress(ValueError, OSError):  # each live thread holds pipes
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    tunnels = Tunnels()
    await tunnels.listen("api", "gateway")
    if settings.isolated:
        await tunnels.listen("proxy")
        await tunnels.listen_for_java()
    context = Context(settings, tunnels)
    # Confined processes cannot add to the root, only to what it holds when they start.
    for folder in (settings.homes, settings.copies, settings.spool / "sent", "cache", "local"):
        (settings.root / folder).mkdir(exist_ok=True)
    if settings.isolated:
        home.prepare(settings)
    runner = Runner(context)
    context.background(_compile_cli(context))
    try:
        async for link in links:
            runner.serve(link)
    finally:
        await runner.close()
