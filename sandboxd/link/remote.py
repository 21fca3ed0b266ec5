"""Run a process in a sandbox over its link, with its streams in constant memory."""

import struct
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from enum import IntEnum

from sandboxd.errors import Problem
from sandboxd.link.session import Link, Stream
from sandboxd.tasks import failure_of, race

Sink = Callable[[bytes], Awaitable[None]]

_HEADER = struct.Struct("!BI")
LARGEST_FRAME = 2**20
SIZE = struct.Struct("!HH")  # rows, columns
CONNECTED = b"+"  # opens a `connect` stream whose port has answered


class Frame(IntEnum):
    STDIN = 0  # empty: the end of input
    STDOUT = 1
    STDERR = 2
    EXIT = 3  # the status in decimal
    RESIZE = 4


async def send(stream: Stream, kind: Frame, data: bytes = b"") -> None:
    for start in range(0, len(data) or 1, LARGEST_FRAME):
        part = data[start : start + LARGEST_FRAME]
        await stream.write(_HEADER.pack(kind, len(part)) + part)


async def frames(stream: Stream) -> AsyncGenerator[tuple[int, bytes], None]:
    buffer = bytearray()
    while chunk := await stream.read():
        buffer += chunk
        while len(buffer) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(buffer)
            if length > LARGEST_FRAME:
                raise Problem("link_error", "A process's stream holds a frame over the size limit.")
            if len(buffer) < (end := _HEADER.size + length):
                break
            data = bytes(memoryview(buffer)[_HEADER.size : end])
            del buffer[:end]
            yield kind, data


def exit_code(data: bytes) -> int:
    if not data.isdigit() or len(data) > 3:
        raise Problem("link_error", "A process's stream holds a malformed exit status.")
    return int(data)


async def run(
    link: Link,
    argv: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    proxy: str | None = None,
    stdin: AsyncIterable[bytes] | None = None,
    on_stdout: Sink | None = None,
    on_stderr: Sink | None = None,
) -> int:
    """Run the process and return its exit status: 128 plus the signal if killed, 127 for a missing program.

    Cancelling kills the process.
    """
    stream = await link.open(
        "process", {"argv": list(argv), "env": dict(env or {}), "cwd": cwd, "proxy": proxy, "stdin": stdin is not None}
    )
    try:
        # The input comes first, since one that breaks off must not look like its end.
        return await race(
            failure_of(_feed(stream, stdin)), _collect(stream, {Frame.STDOUT: on_stdout, Frame.STDERR: on_stderr})
        )
    finally:
        stream.abort()


async def _feed(stream: Stream, stdin: AsyncIterable[bytes] | None) -> None:
    async def delivered(data: bytes) -> bool:
        try:
            await send(stream, Frame.STDIN, data)
        except Problem:  # the reader finds out why
            return False
        return True

    if stdin is not None:
        async for chunk in stdin:
            if chunk and not await delivered(chunk):
                return
        await delivered(b"")


async def _collect(stream: Stream, sinks: Mapping[int, Sink | None]) -> int:
    async for kind, data in frames(stream):
        if kind == Frame.EXIT:
            return exit_code(data)
        if sink := sinks.get(kind):
            await sink(data)
    raise Problem("link_error", "The sandbox ended a process's stream with no exit status.")
