"""The project's start command, which runs once in each life of a runner."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from sandboxd.errors import Problem
from sandboxd.runner.context import Context
from sandboxd.runner.jobs import CannotRun, Jobs
from sandboxd.runner.services import sockets
from sandboxd.tasks import background

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import StartParams, StartResult

KEPT_OUTPUT = 2**20
_LOOK_SECONDS = 0.1


class StartCommand:
    """Runs the command, and keeps the last of what it and its background processes write."""

    def __init__(self, context: Context, jobs: Jobs) -> None:
        self._context, self._jobs = context, jobs
        self.marks: list[int] = []
        """Of its processes, which do not keep the sandbox awake."""
        self._output = bytearray()
        self._started: asyncio.Event | None = None
        """Set once the command has ended, or has become a server."""
        self._exit_code: int | None = None

    async def call(self, params: StartParams) -> StartResult:
        """Start the command unless that has been done, wait a while for it to finish starting, and say how it is."""
        if self._started is None and (command := params.get("command")):
            self._started = asyncio.Event()
            self._context.background(self._run(command, self._started))
        if self._started and (seconds := params.get("wait")):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._started.wait(), seconds)
        output = self._context.environment.secrets.mask(self._output.decode(errors="replace"))
        result: StartResult = {"waiting": bool(self._started and not self._started.is_set()), "output": output}
        if self._exit_code is not None:
            result["exit_code"] = self._exit_code
        return result

    async def _run(self, command: str, started: asyncio.Event) -> None:
        """Run the command, and then keep what its background processes write, for as long as they do."""
        # With -e, a failed line of a longer script is not hidden by the lines after it.
        argv = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -ec "$1" 2>&1', "start", command]
        try:
            async with self._jobs.job({"argv": argv}, stdin=True) as job:
                self._jobs.marks.discard(job.mark)
                self.marks.append(job.mark)
                assert job.stdin
                stdin = f"pipe:[{os.fstat(job.stdin.fd).st_ino}]"
                job.stdin.close()
                async with background(self._notice_server(job.mark, stdin, started)):
                    self._exit_code = await job.finish(self._keep, self._keep)
                started.set()
                await job.outputs[0].copy(self._keep, asyncio.get_running_loop().create_future())
        except CannotRun as error:
            self._exit_code = error.code
            await self._keep(error.text.encode(errors="replace"))
        except Problem as problem:
            self._exit_code = 126
            await self._keep(problem.message.encode())
        finally:
            started.set()

    async def _keep(self, data: bytes) -> None:
        self._output += data
        del self._output[:-KEPT_OUTPUT]

    async def _notice_server(self, mark: int, stdin: str, started: asyncio.Event) -> None:
        """Set `started` once a process that the shell waits for listens on a port, as it will not end by itself.

        A shell gives its background processes /dev/null as their input, so those that have the command's own input
        are in the foreground.
        """
        while not started.is_set():
            await asyncio.sleep(_LOOK_SECONDS)
            if listening := {each.file for each in sockets.every() if each.listens}:
                for entry in self._context.system.processes([mark]):
                    files = sockets.open_files(entry.pid)
                    if files.get("0") == stdin and listening.intersection(files.values()):
                        started.set()
