"""The `shell` provider: each message is a /bin/sh script."""

import asyncio
import codecs
import os

from sandboxd.harnesses import read_only
from sandboxd.harnesses.base import AdapterHost, Harness, Outcome, Process, Spec, describe_exit
from sandboxd.rules.event_types import OutputStream
from sandboxd.tasks import TaskSet, background, race

_CHUNK = 256 * 1024
_MOST_BUFFERED = 4 * 1024 * 1024  # more than a pipe and its reader hold together
# Longer scripts are run from a file: Linux refuses an argument over 128 KiB, and macOS counts the environment too.
_LONGEST_ARGUMENT = 32 * 1024
_LONGEST_ANSWER = 2**20
_discarding = TaskSet()  # Each ends with its pipe, which can outlive its adapter.


class _Output:
    """Copies one pipe into the log until its turn ends, then discards what background jobs still write to it."""

    def __init__(self, host: AdapterHost, name: OutputStream, pipe: asyncio.StreamReader) -> None:
        self.host, self.name, self.pipe = host, name, pipe
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.start = ""

    async def log(self, data: bytes, final: bool = False) -> None:
        if text := self.decoder.decode(data, final):
            if len(self.start) <= _LONGEST_ANSWER:
                self.start += text
            await self.host.emit({"type": "output", "stream": self.name, "text": text})

    async def copy(self, exited: asyncio.Future[int]) -> None:
        while not exited.done():
            data = await race(self.pipe.read(_CHUNK), exited)
            if not (data and isinstance(data, bytes)):
                break
            await self.log(data)
        await self.log(await self._rest(), final=True)

    async def _rest(self) -> bytes:
        """What was written before the shell exited: the reader's buffer, then at most one pipe's worth.

        The event loop polls the pipe on each pass, so a read that stays pending over several passes shows that it is
        empty, however loaded the machine is. The size bounds a background job that never stops writing.
        """
        rest = bytearray()
        while len(rest) < _MOST_BUFFERED:
            async with background(self.pipe.read(_CHUNK)) as read:
                for _ in range(5):
                    if not read.done():
                        await asyncio.sleep(0)
            if read.cancelled() or not read.result():
                break
            rest += read.result()
        return bytes(rest)

    async def discard(self) -> None:
        """Keep reading the pipe, and drop what comes.

        A closed pipe would kill a background job with SIGPIPE, and a full one would block it.
        """
        while await self.pipe.read(_CHUNK):
            pass


class Shell(Harness):
    def __init__(self, spec: Spec, host: AdapterHost) -> None:
        super().__init__(spec, host)
        self._process: Process | None = None

    async def run(self, ids: list[str], text: str) -> Outcome:
        script = text.encode(errors="replace")
        file = None
        if len(script) > _LONGEST_ARGUMENT or b"\0" in script:
            file = self.host.state / f"script-{os.urandom(6).hex()}.sh"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(script)
        try:
            for id in ids:
                await self.host.emit({"type": "message.sent", "message_id": id})
            if why := read_only.refusal(self.host, text):
                for id in ids:
                    await self.host.emit({"type": "message.consumed", "message_id": id})
                return Outcome("failed", "read_only", why)
            code, printed = await self._execute([str(file)] if file else ["-c", "--", script.decode()], ids)
        finally:
            if file:
                file.unlink(missing_ok=True)
        if code:
            return Outcome("failed", "exit", describe_exit(code))
        return Outcome("completed", answer=printed if self.spec.answers_in_json else None)

    async def _execute(self, arguments: list[str], ids: list[str]) -> tuple[int, str]:
        """Returns the exit status, and the start of the standard output."""
        process = self._process = await self.host.spawn(["/bin/sh", *arguments], {})
        process.stdin.close()
        outputs = [_Output(self.host, "stdout", process.stdout), _Output(self.host, "stderr", process.stderr)]
        try:
            for id in ids:
                await self.host.emit({"type": "message.consumed", "message_id": id})
            async with asyncio.TaskGroup() as group:
                exited = group.create_task(process.wait())
                for output in outputs:
                    group.create_task(output.copy(exited))
            return exited.result(), outputs[0].start
        finally:
            self._process = None
            for output in outputs:
                if not output.pipe.at_eof():
                    _discarding.start(output.discard())

    async def interrupt(self) -> None:
        if self._process:
            self._process.terminate()

    async def close(self) -> None:
        """Do nothing: there is no process between turns, and background jobs live until the thread is stopped."""
