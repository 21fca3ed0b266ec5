"""Runs git on the server, with nothing of the machine's own configuration."""

import asyncio
import os
import signal
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from sandboxd.errors import Problem, Unavailable
from sandboxd.tasks import background

CHUNK = 2**18
Input = bytes | AsyncIterable[bytes]

# A file:// repository is the administrator's choice, whoever owns its files.
_CONFIG = "[safe]\n\tdirectory = *\n[core]\n\tquotePath = false\n[http]\n\tlowSpeedLimit = 1\n\tlowSpeedTime = 120\n"


class GitFailed(Problem):
    """A git command failed. The message is what git said."""

    def __init__(self, said: str, output: str = "") -> None:
        super().__init__("git", said)
        self.output = output


class Git:
    def __init__(self, home: Path) -> None:
        self.home = home.absolute()

    @cached_property
    def _env(self) -> dict[str, str]:
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        (self.home / "gitconfig").write_text(_CONFIG)
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.home),  # no .netrc either
            "GIT_CONFIG_GLOBAL": str(self.home / "gitconfig"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_CEILING_DIRECTORIES": str(self.home.parent),  # the data directory may lie in someone's checkout
            "LC_ALL": "C",
        }

    async def run(
        self, repository: Path | None, *args: str, stdin: Input = b"", env: Mapping[str, str] | None = None
    ) -> str:
        output = bytearray()
        try:
            async with self.stream(repository, *args, stdin=stdin, env=env) as chunks:
                async for chunk in chunks:
                    output += chunk
        except GitFailed as error:
            error.output = os.fsdecode(bytes(output))
            raise
        return os.fsdecode(bytes(output)).removesuffix("\n")

    @asynccontextmanager
    async def stream(
        self, repository: Path | None, *args: str, stdin: Input = b"", env: Mapping[str, str] | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The output, which ends in `GitFailed` if git failed. Leaving early ends the process."""
        variables = {**self._env, **(env or {})} | ({"GIT_DIR": str(repository)} if repository else {})
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                "git", *args, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, cwd=self.home, start_new_session=True
            )
        except FileNotFoundError:
            raise Unavailable("missing_git", "The server needs git on its PATH. Install git 2.32 or later.") from None
        assert process.stdin and process.stdout and process.stderr
        stdout = process.stdout

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await stdout.read(CHUNK):
                yield chunk
            status = await process.wait()
            if feeding.done():
                feeding.result()
            if status:
                raise GitFailed(await complaint or f"git ended with status {status}")

        async with background(_feed(process.stdin, stdin)) as feeding, background(_tail(process.stderr)) as complaint:
            try:
                yield chunks()
            finally:
                feeding.cancel()
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGTERM)  # on this signal git removes its lock files
                await _tail(stdout)  # the pipes close only once they are empty
                await complaint
                await process.wait()


async def _feed(pipe: asyncio.StreamWriter, data: Input) -> None:
    async def accepted(chunk: bytes) -> bool:
        try:
            pipe.write(chunk)
            await pipe.drain()
        except (OSError, RuntimeError):  # git has gone, and its status says why
            return False
        return True

    try:
        if isinstance(data, bytes):
            await accepted(data)
        else:
            async for chunk in data:
                if not await accepted(chunk):
                    break
    finally:
        pipe.close()


async def _tail(pipe: asyncio.StreamReader) -> str:
    kept = b""
    while chunk := await pipe.read(CHUNK):
        kept = (kept + chunk)[-2000:]
    return kept.decode(errors="replace").strip()


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


async def read_file(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(file.read, 4 * CHUNK):
        yield chunk
