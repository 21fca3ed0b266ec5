"""Files into and out of a sandbox, as tar streams. The sandbox's end is the client's own archive module."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing

from sandboxd.errors import Invalid, NotFound, Problem, TooLarge
from sandboxd.link import remote
from sandboxd.link.remote import Frame
from sandboxd.link.session import Link

_PROGRAM = (
    "import os, sys; sys.path.insert(0, os.environ['SANDBOXD_BUNDLE']); "
    "from sandboxd.client.archive import main; main()"
)
_RUNNERS_PYTHON = ("sh", "-c", 'exec "${SANDBOXD_PYTHON:-python3}" "$@"', "python")
_ARCHIVE = (*_RUNNERS_PYTHON, "-IS", "-X", "utf8", "-c", _PROGRAM)
_LONGEST_ERROR = 2000


def _failure(said: bytes) -> Problem:
    status, _, message = said.decode(errors="replace").strip().partition(" ")
    kind = {"404": NotFound, "422": Invalid}.get(status)
    return kind("copy_failed", message) if kind else Invalid("copy_failed", f"the copy failed: {status} {message}")


async def read(link: Link, path: str) -> AsyncGenerator[bytes, None]:
    stream = await link.open("process", {"argv": [*_ARCHIVE, "pack", path]})
    said = b""
    try:
        async with aclosing(remote.frames(stream)) as frames:
            async for kind, data in frames:
                if kind == Frame.STDOUT:
                    yield data
                elif kind == Frame.STDERR:
                    said = (said + data)[-_LONGEST_ERROR:]
                elif data == b"0":
                    return
        raise _failure(said)
    finally:
        stream.abort()


async def write(link: Link, path: str, tar: AsyncIterable[bytes], limit: int) -> None:
    said = b""
    broken: Exception | None = None

    async def keep(data: bytes) -> None:
        nonlocal said
        said = (said + data)[-_LONGEST_ERROR:]

    async def bounded() -> AsyncIterator[bytes]:
        """Yield the archive, up to `limit` bytes.

        Any fault ends the input early, so that the sandbox's end sees a cut stream and removes its draft.
        """
        nonlocal broken
        size = 0
        try:
            async for chunk in tar:
                if (size := size + len(chunk)) > limit:
                    raise TooLarge("too_large", f"the copy is over {limit} bytes (limits.upload)")
                yield chunk
        except Exception as error:
            broken = error

    code = await remote.run(link, [*_ARCHIVE, "unpack", path], stdin=bounded(), on_stderr=keep)
    if code:
        raise broken or _failure(said)
