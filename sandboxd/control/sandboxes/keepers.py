"""Runs a keeper for each awake sandbox that this replica owns."""

import asyncio
import time
from collections.abc import Callable

from sandboxd.control.sandboxes.keeper import Keeper
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.tasks import cancel


class Keepers:
    def __init__(self, make: Callable[[Sandbox], Keeper]) -> None:
        self._make = make
        self._by_sandbox: dict[str, Keeper] = {}
        self._tasks: dict[Keeper, asyncio.Task[None]] = {}
        self._closed = False

    def get(self, sandbox_id: str) -> Keeper | None:
        return self._by_sandbox.get(sandbox_id)

    def keep(self, sandbox: Sandbox) -> None:
        """Start a keeper for the sandbox's present epoch. One that another replica replaces ends by itself."""
        earlier = self.get(sandbox.id)
        if self._closed or (earlier and earlier.sandbox.epoch >= sandbox.epoch):
            return
        if earlier:
            self._tasks[earlier].cancel()
        keeper = self._by_sandbox[sandbox.id] = self._make(sandbox)
        self._tasks[keeper] = asyncio.create_task(keeper.run(), name=f"keeper {sandbox.id}")
        self._tasks[keeper].add_done_callback(lambda _: self._forget(keeper))

    def _forget(self, keeper: Keeper) -> None:
        del self._tasks[keeper]
        if self.get(keeper.sandbox.id) is keeper:
            del self._by_sandbox[keeper.sandbox.id]

    def idle_seconds(self, sandbox_id: str) -> float | None:
        keeper = self.get(sandbox_id)
        return time.monotonic() - keeper.used_at if keeper and keeper.link else None

    async def close(self) -> None:
        """End every keeper. Their sandboxes run on, and whoever comes next adopts them."""
        self._closed = True
        await cancel(*self._tasks.values())
