"""Starting, reaping and ending child processes."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sandboxd.runner.system import System

GRACE = 2.0  # seconds between SIGTERM and SIGKILL
GIVE_UP = 10.0
_NOT_OTHER_THREADS = 0x20000000 if sys.platform == "linux" else 0  # __WNOTHREAD


class Child:
    """A process whose end is known at once, whoever still holds its pipes."""

    def __init__(self, popen: "subprocess.Popen[bytes]") -> None:
        self.popen = popen
        self.pid = popen.pid
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def wait(self) -> int:
        return await asyncio.shield(self.exited)

    def terminate(self) -> None:
        self.signal(signal.SIGTERM)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        if not self.exited.done():
            send([self.pid], number)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


class Processes:
    def __init__(self, system: System) -> None:
        self.system = system
        self._loop = asyncio.get_running_loop()
        self._children: dict[int, Child] = {}
        self.tools: set[int] = set()  # pids that work for the runner itself
        self._init = os.getpid() == 1
        if self._init:
            self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def start(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdio: Sequence[int],
        before_exec: Callable[[], object] | None = None,
    ) -> Child:
        """Start a session leader. Without `before_exec` this is a vfork, which costs a fraction of a fork."""
        stdin, stdout, stderr = stdio
        popen = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=before_exec,
        )
        child = self._children[popen.pid] = Child(popen)
        if not self._init:
            threading.Thread(target=self._await, args=[popen.pid], daemon=True).start()
        return child

    def _reap(self) -> None:
        """Reap every process that has ended, since PID 1 inherits every orphan. Other threads wait for their own."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | _NOT_OTHER_THREADS))[0]:
                self._ended(*ended)

    def _await(self, pid: int) -> None:
        """Wait for one child to end.

        A runner that is not PID 1 may share its process, so it reaps only its own children.
        """
        ended = os.waitpid(pid, 0)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._ended, *ended)

    def _ended(self, pid: int, status: int) -> None:
        if child := self._children.pop(pid, None):
            child.popen.returncode = code = os.waitstatus_to_exitcode(status)
            child.exited.set_result(code)

    async def end(self, marks: Collection[int], grace: float = GRACE) -> list[int]:
        """End every process with one of these marks. Returns those that even SIGKILL did not end."""
        began = self._loop.time()
        warned: set[int] = set()
        frozen: set[int] = set()
        pause = 0.002
        # A process that forks and exits during a scan can slip through it, so it takes two empty scans.
        while found := self.system.processes(marks) or self.system.processes(marks):
            pids = {entry.pid for entry in found}
            waited = self._loop.time() - began
            if waited > GIVE_UP:
                return sorted(pids)
            if waited < grace:
                send(pids - warned, signal.SIGTERM)
                warned |= pids
            elif pids - frozen and waited < GIVE_UP / 2:  # or the survivors would fork into each freed slot
                send(pids - frozen, signal.SIGSTOP)
                frozen |= pids
                pause = 0.002
            else:
                send(pids, signal.SIGKILL)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
        return []

    async def tool(self, *argv: str) -> tuple[int, bytes]:
        """Run a standard program for the runner itself: its exit status, and both of its streams."""
        child = self.start(argv, Path("/"), os.environ, [subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT])
        self.tools.add(child.pid)
        try:
            output = await (await reader(child.popen.stdout)).read()
            return await child.wait(), output
        finally:
            self.tools.discard(child.pid)
            child.kill()


async def reader(pipe: object) -> asyncio.StreamReader:
    stream = asyncio.StreamReader(limit=256 * 1024)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stream), pipe)
    return stream


async def writer(pipe: object) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), pipe
    )
    return asyncio.StreamWriter(transport, protocol, None, loop)


class Piped:
    """A child with three asyncio streams, as adapters want it."""

    def __init__(
        self, child: Child, stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader, stderr: asyncio.StreamReader
    ) -> None:
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.pid, self.wait, self.terminate, self.kill = child.pid, child.wait, child.terminate, child.kill
        child.exited.add_done_callback(lambda _: stdin.close())

    @classmethod
    async def of(cls, child: Child) -> "Piped":
        popen = child.popen
        return cls(child, await writer(popen.stdin), await reader(popen.stdout), await reader(popen.stderr))
