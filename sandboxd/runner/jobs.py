"""Commands that belong to no thread: `exec`, and the streamed `process`."""

from __future__ import annotations

import asyncio
import codecs
import fcntl
import json
import os
import subprocess
import termios
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandboxd.errors import Invalid, Unavailable
from sandboxd.link.remote import SIZE, Frame, Sink, frames, send
from sandboxd.link.session import Stream
from sandboxd.runner import home, memory
from sandboxd.runner.context import Context
from sandboxd.runner.log.masking import OutputMasker
from sandboxd.runner.log.scrub import Secrets
from sandboxd.runner.pipes import Pipe
from sandboxd.runner.processes import Child
from sandboxd.runner.services.sockets import USED_BY_SETUP, ServiceUse
from sandboxd.tasks import TaskSet, failure_of, race

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import ExecParams, ExecResult, JobParams, ProcessParams

LARGEST_OUTPUT = 4 * 2**20  # of each of an exec's two streams
TIMED_OUT = 124  # as timeout(1) has it


class CannotRun(Exception):
    """The command could not be started. It is reported as a shell would: a line on standard error, and 127 or 126."""

    def __init__(self, program: str, error: OSError) -> None:
        self.text = f"{program}: {error.strerror}\n"
        self.code = 127 if isinstance(error, FileNotFoundError) else 126


class Job:
    def __init__(self, child: Child, mark: int, stdin: Pipe | None, outputs: list[Pipe]) -> None:
        self.child, self.mark, self.stdin, self.outputs = child, mark, stdin, outputs

    async def finish(self, *sinks: Sink) -> int:
        """Pass on what it writes until it exits, though a background job may hold its pipes for longer."""
        pairs = zip(self.outputs, sinks, strict=False)
        copies = TaskSet()
        try:
            await asyncio.gather(*(copies.start(pipe.copy(sink, self.child.exited)) for pipe, sink in pairs))
        finally:
            await copies.close()
        code = await self.child.wait()
        return code if code >= 0 else 128 - code


class Jobs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.marks: set[int] = set()  # of those that are running

    @asynccontextmanager
    async def job(self, params: JobParams, stdin: bool, tty: Sequence[int] | None = None) -> AsyncIterator[Job]:
        """Start a command for the length of the block. Leaving by an exception kills all that it started."""
        context = self._context
        cwd = context.settings.folder(params.get("cwd"))
        mark = context.system.mark_of(os.urandom(12).hex())
        given = dict(params.get("env") or {})
        setup, token = params.get("proxy") == "setup", given.pop("SANDBOXD_PROXY_TOKEN", "")
        env = context.environment.anonymous(cwd, attended=bool(tty), exported=not setup)
        env |= context.environment.identity(params.get("proxy") or "exec", token)
        if own_secrets := json.loads(given.pop("SANDBOXD_SETUP_SECRETS", "{}")):
            context.environment.secrets = Secrets([*context.environment.secrets.values, *own_secrets.values()])
            env |= own_secrets
        env |= {"SANDBOXD_GATEWAY_URL": context.tunnels.url("gateway"), "SANDBOXD_BUNDLE": str(context.settings.bundle)}
        env |= given | context.system.mark_env(mark)
        env |= context.environment.for_java(env)
        dump = context.settings.spool / "exported"
        if setup:
            env["SANDBOXD_EXPORTS"] = str(dump)

        def start(*how: Any) -> Child:
            return context.system.start_marked(mark, partial(context.processes.start, params["argv"], cwd, env, *how))

        job = self._start(params["argv"], mark, start, stdin, tty)
        self.marks.add(mark)
        try:
            yield job
            if setup and dump.exists():
                proxy = context.tunnels.url("proxy").removeprefix("http://")
                context.environment.exports.record(dump.read_bytes(), env, [token, proxy, *own_secrets.values()])
                home.prepare(context.settings, after_setup=True)
        except BaseException:
            await asyncio.shield(context.background(context.processes.end([mark], grace=0)))
            raise
        finally:
            self.marks.discard(mark)
            if setup:
                dump.unlink(missing_ok=True)
            if job.stdin:
                job.stdin.close()
            for pipe in job.outputs:
                pipe.discard()

    def _start(
        self, argv: list[str], mark: int, start: Callable[..., Child], stdin: bool, tty: Sequence[int] | None
    ) -> Job:
        if not argv:
            raise Invalid("invalid_request", "`argv` is empty. Name a program to run.")
        ours: list[int] = []
        theirs: list[int] = []
        try:
            if tty:
                master, slave = os.openpty()
                ours, theirs = [master, os.dup(master)], [slave]
                termios.tcsetwinsize(master, (tty[0], tty[1]))
                child = start([slave] * 3, lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
            else:
                for inward in (False, False, True)[: 2 + stdin]:
                    read, write = os.pipe()
                    ours.append(write if inward else read)
                    theirs.append(read if inward else write)
                child = start([theirs[2] if stdin else subprocess.DEVNULL, *theirs[:2]])
        except (OSError, ValueError) as error:
            for fd in ours:
                os.close(fd)
            if isinstance(error, ValueError):
                raise Invalid("invalid_request", f"The command cannot be run: {error}.") from None
            if isinstance(error, BlockingIOError):
                raise Unavailable("pids", "The sandbox is at its process limit. Stop a thread in it.") from None
            raise CannotRun(argv[0], error) from None
        finally:
            for fd in theirs:
                os.close(fd)
        pipes = [Pipe(fd) for fd in ours]
        return Job(child, mark, pipes.pop() if tty or stdin else None, pipes)

    async def exec(self, params: ExecParams) -> ExecResult:
        stdout, stderr = bytearray(), bytearray()
        text = params.get("stdin")

        async def keep(buffer: bytearray, data: bytes) -> None:
            buffer += data[: LARGEST_OUTPUT + 1 - len(buffer)]

        async def feed(pipe: Pipe) -> None:
            await pipe.write(str(text).encode(errors="replace"))
            pipe.close()

        note, kills = "", self._context.system.oom_kills()
        try:
            async with asyncio.timeout(params.get("timeout")), self.job(params, bool(text)) as job:
                if job.stdin:
                    self._context.background(feed(job.stdin))
                code = await job.finish(partial(keep, stdout), partial(keep, stderr))
            note = self._memory_note(code, kills)
        except CannotRun as error:
            code, note = error.code, error.text
        except TimeoutError:
            code, note = TIMED_OUT, f"sandboxd: killed after {params['timeout']:g} seconds\n"
        mask = self._context.environment.secrets.mask if params.get("proxy") == "setup" else str
        return {
            "exit_code": code,
            "stdout": mask(stdout[:LARGEST_OUTPUT].decode(errors="replace")),
            "stderr": mask(stderr[:LARGEST_OUTPUT].decode(errors="replace")) + note,
            "truncated": max(len(stdout), len(stderr)) > LARGEST_OUTPUT,
        }

    async def process(self, params: ProcessParams, stream: Stream) -> None:
        async def pass_on(kind: Frame, data: bytes) -> None:
            if data:
                await send(stream, kind, data)

        sinks: list[Sink] = [partial(pass_on, Frame.STDOUT), partial(pass_on, Frame.STDERR)]
        setup = params.get("proxy") == "setup"  # its output goes into a thread's log
        kills = self._context.system.oom_kills()
        services = ServiceUse() if setup else None
        try:
            async with self.job(params, bool(params.get("stdin")), params.get("tty")) as job:
                if setup:
                    sinks = _masking(self._context.environment.secrets, sinks)
                watching = [failure_of(services.watch())] if services else []
                code = await race(failure_of(_listen(stream, job)), job.finish(*sinks), *watching)
                if services and services.happened() and not code:
                    await sinks[0](f"sandboxd: {USED_BY_SETUP}\n".encode())
                if setup and (names := await self._end_leftovers(job)):
                    advice = "What must keep running belongs in the project's --start, or in a --service."
                    await sinks[0](f"sandboxd: ended what set-up left running: {', '.join(names)}. {advice}\n".encode())
            for sink in sinks:
                await sink(b"")
            note = self._memory_note(code, kills)
            await pass_on(Frame.STDERR, (note.replace("\n", "\r\n") if params.get("tty") else note).encode())
        except CannotRun as error:
            await pass_on(Frame.STDERR, error.text.encode(errors="replace"))
            code = error.code
        await pass_on(Frame.EXIT, b"%d" % code)
        stream.end()

    def _memory_note(self, code: int, kills_at_start: int) -> str:
        """A line for the standard error of a command that failed as the sandbox ran out of memory."""
        return f"{memory.NOTE}\n" if code and self._context.system.oom_kills() > kills_at_start else ""

    async def _end_leftovers(self, job: Job) -> list[str]:
        """Ends the processes that outlived a job, which still hold its variables. Returns their names."""
        names = set()
        for entry in self._context.system.processes([job.mark]):
            with suppress(OSError):
                names.add(Path(f"/proc/{entry.pid}/comm").read_text(errors="replace").strip())
        await self._context.processes.end([job.mark])
        return sorted(names)


async def _listen(stream: Stream, job: Job) -> None:
    async for kind, data in frames(stream):
        if not job.stdin or job.stdin.closed:
            continue
        if kind == Frame.RESIZE and os.isatty(job.stdin.fd):
            termios.tcsetwinsize(job.stdin.fd, SIZE.unpack(data))
        elif kind == Frame.STDIN and data:
            await job.stdin.write(data)
        elif kind == Frame.STDIN and os.isatty(job.stdin.fd):
            await job.stdin.write(b"\x04")
        elif kind == Frame.STDIN:
            job.stdin.close()


def _masking(secrets: Secrets, sinks: list[Sink]) -> list[Sink]:
    """Sinks that mask secrets across chunks, and across each other. An empty chunk flushes them."""
    masker, in_order = OutputMasker[str](), asyncio.Lock()
    named = {str(number): sink for number, sink in enumerate(sinks)}
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in named}

    async def masked(name: str, data: bytes) -> None:
        async with in_order:
            ready = masker.write(secrets, name, decoders[name].decode(data, final=not data))
            for stream, text in ready + ([] if data else masker.flush(secrets)):
                await named[stream](text.encode())

    return [partial(masked, name) for name in named]
