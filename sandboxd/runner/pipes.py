"""Our end of a pipe or terminal, without the cost of an asyncio transport."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

CHUNK = 256 * 1024
LARGEST_PIPE = 2**20


class Pipe:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()

    def _read(self) -> bytes | None:
        """Read what is there: None while the pipe is empty, and no bytes at its end, which closes it."""
        try:
            data = b"" if self.closed else os.read(self.fd, CHUNK)
        except BlockingIOError:
            return None
        except OSError:  # how a terminal ends
            data = b""
        if not data:
            self.close()
        return data

    async def copy(self, sink: Callable[[bytes], Awaitable[None]], exited: asyncio.Future[int]) -> None:
        """Copy to `sink` until the end, or until what was written before `exited` has been read."""
        exited.add_done_callback(lambda _: self._ready.set())
        left = LARGEST_PIPE
        while left > 0:
            over = exited.done()
            if data := self._read():
                left -= len(data) * over
                await sink(data)
                await asyncio.sleep(0)  # a fast writer must not hold the loop
            elif over or self.closed:
                return
            else:
                await self._wait(self._loop.add_reader, self._loop.remove_reader)

    async def write(self, data: bytes) -> None:
        """Write to the process. What a process no longer reads is dropped."""
        rest = memoryview(data)
        with suppress(OSError):
            while rest and not self.closed:
                try:
                    rest = rest[os.write(self.fd, rest) :]
                except BlockingIOError:
                    await self._wait(self._loop.add_writer, self._loop.remove_writer)

    async def _wait(self, add: Callable[[int, Callable[[], None]], None], remove: Callable[[int], bool]) -> None:
        self._ready.clear()
        add(self.fd, self._ready.set)
        try:
            await self._ready.wait()
        finally:
            if not self.closed:
                remove(self.fd)

    def discard(self) -> None:
        """Drain it for as long as a background job writes: a closed pipe would kill it, a full one block it."""

        def drain() -> None:
            if not self.closed:
                self._loop.add_reader(self.fd, self._read)

        if not self.closed:
            self._loop.call_soon(drain)  # after a cancelled `copy` has let go

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self.fd)
            self._loop.remove_writer(self.fd)
            os.close(self.fd)
            self._ready.set()
