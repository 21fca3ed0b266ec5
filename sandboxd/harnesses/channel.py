"""A harness's process, spoken to in JSON lines."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from sandboxd.errors import Problem
from sandboxd.harnesses.base import Process, describe_exit
from sandboxd.tasks import background, race

Json = dict[str, Any]

LONGEST_LINE = 64 * 1024 * 1024
_CHUNK = 256 * 1024
_KEPT_COMPLAINTS = 64 * 1024


class RequestFailed(Problem):
    """The harness answered a request with an error."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_request", message)


async def objects(pipe: asyncio.StreamReader) -> AsyncIterator[Json]:
    """The lines that are JSON objects. Only \\n ends a line, and one past the limit is skipped."""
    line = bytearray()
    while chunk := await pipe.read(_CHUNK):
        *ends, start = chunk.split(b"\n")
        for end in ends:
            line += end
            try:
                value = json.loads(line.decode(errors="replace")) if len(line) <= LONGEST_LINE else None
            except (ValueError, RecursionError):
                value = None
            line.clear()
            if isinstance(value, dict):
                yield value
        if len(line) <= LONGEST_LINE:
            line += start


class Channel:
    """Hands each message to `handle`, which must not raise, in order, and matches answers to requests."""

    def __init__(self, name: str, process: Process, handle: Callable[[Json], Awaitable[None]]) -> None:
        self._name, self._process, self._handle = name, process, handle
        self._ids = itertools.count(1)
        self._waiting: dict[str, asyncio.Future[Any]] = {}
        self._stderr = b""
        self._handling = asyncio.Lock()
        self.ended = asyncio.create_task(self._serve())
        """Gives the problem to report if the process was still needed."""
        self._broken: asyncio.Future[Problem] = asyncio.get_running_loop().create_future()

    @property
    def is_open(self) -> bool:
        return not (self.ended.done() or self._broken.done())

    @property
    def complaints(self) -> str:
        """The end of what the process has written to its standard error."""
        return self._stderr.decode(errors="replace")

    def give_up(self, problem: Problem) -> None:
        """Fail whatever waits on the harness, now or later, because the two sides are out of step."""
        if not self._broken.done():
            self._broken.set_result(problem)

    def send(self, message: Json) -> None:
        # Never drained: the harness may be blocked on writing to us, and a prompt is already in memory.
        if not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def request(self, build: Callable[[str], Json]) -> Any:
        """Send the message that `build` makes from a new id, and wait until `answer` is called with that id."""
        id = f"sandboxd-{next(self._ids)}"
        answer = self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            self.send(build(id))
            return await self.unless_ended(answer)
        finally:
            del self._waiting[id]

    def answer(self, id: object, result: Any, error: str | None = None) -> None:
        if (waiting := self._waiting.get(str(id))) and not waiting.done():
            if error is None:
                waiting.set_result(result or {})
            else:
                waiting.set_exception(RequestFailed(error))

    async def unless_ended(self, awaited: Awaitable[Any]) -> Any:
        outcome = await race(awaited, self._broken, self.ended)
        if isinstance(outcome, Problem):
            raise outcome
        return outcome

    async def close(self) -> None:
        """End the process: close its input, then terminate it, then kill it.

        Asked politely, each harness saves its conversation and ends its commands.
        """
        self._process.stdin.close()
        for patience, insist in ((0.3, self._process.terminate), (2, self._process.kill)):
            if not (await asyncio.wait([self.ended], timeout=patience))[0]:
                insist()
        await asyncio.wait([self.ended], timeout=2)

    async def _serve(self) -> Problem:
        async with background(self._read()) as reading, background(self._keep_stderr()) as keeping:
            code = await self._process.wait()
            # Its last words are still in the pipes, which a command that outlived it may hold open for ever.
            await asyncio.wait([reading, keeping], timeout=0.5)
            async with self._handling:
                last_words = self.complaints[-2000:].strip()
                return Problem("crash", f"{self._name} ended: {describe_exit(code)}. {last_words}".strip())

    async def _read(self) -> None:
        async for message in objects(self._process.stdout):
            async with self._handling:
                await self._handle(message)

    async def _keep_stderr(self) -> None:
        while chunk := await self._process.stderr.read(_CHUNK):
            self._stderr = (self._stderr + chunk)[-_KEPT_COMPLAINTS:]
