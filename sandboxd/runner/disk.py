"""Measures how much a sandbox's volume holds, since volumes have no quota."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandboxd.runner.context import Context

CHANGES = "/run/sandboxd/changes"
"""Where a clone of an environment sees the files that are its own."""
ANY_MARK = range(2**63)
TICK = 2.0
GROWTH = 8 * 2**20  # what a sandbox that is over its limit may still write, so that it can be cleaned up


class Disk:
    """Watches the volume's size against its limit.

    A walk is costly, so it happens only when the file system as a whole has grown enough to matter.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.limit = 0
        self._size: int | None = None
        self._last_used = self._used()
        self._grown = 0

    def _used(self) -> int:
        disk = os.statvfs(self._context.settings.root)
        return (disk.f_blocks - disk.f_bfree) * disk.f_frsize

    def _bound(self) -> int:
        """The most that the volume is likely to hold."""
        used = self._used()
        self._grown += max(0, used - self._last_used)
        self._last_used = used
        return (self._size or 0) + self._grown

    async def size(self, fresh: bool = False) -> int:
        if fresh or self._size is None:
            self._bound()
            with suppress(OSError, ValueError, IndexError):  # at the process limit, the last figure stands
                own = CHANGES if os.path.isdir(CHANGES) else str(self._context.settings.root)
                _, said = await self._context.processes.tool("du", "-skx", own)
                self._size, self._grown = int(said.splitlines()[-1].split()[0]) * 1024, 0
        return self._size or 0

    async def watch(self, exceeded: Callable[[str], Awaitable[None]]) -> None:
        allowed = None
        while True:
            await asyncio.sleep(TICK)
            if not self.limit:
                continue
            if allowed is None:  # a sandbox may wake up over its limit
                allowed = await self.size() + GROWTH if self._context.restarted else 0
            if self._size is not None and self._bound() <= max(self.limit, allowed):
                continue
            size = await self.size(fresh=True)
            if size > max(self.limit, allowed):
                await exceeded(
                    f"The sandbox holds {size >> 20} MiB, over its limit of {self.limit >> 20} MiB."
                    " Delete files to go on, or raise `sandbox.disk`."
                )
                # Up to twice the limit, commands of no thread go on: saving the work takes room too.
                if size > 2 * self.limit and os.getpid() == 1:
                    marks = {entry.mark for entry in self._context.system.processes(ANY_MARK)}
                    await self._context.processes.end(marks, grace=0)
                allowed = await self.size(fresh=True) + GROWTH
            elif size <= self.limit:
                allowed = 0
