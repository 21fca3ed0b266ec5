"""The work that the gateway has in flight, so that a stop or a shutdown can end it."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Flights:
    def __init__(self) -> None:
        self._threads: dict[asyncio.Task[Any], str | None] = {}
        self._kept: set[asyncio.Task[None]] = set()

    @contextmanager
    def track(self, thread_id: str | None) -> Iterator[None]:
        """Within this, the current task is cancelled when its thread is cut."""
        task = asyncio.current_task()
        assert task
        outer = self._threads.get(task, ...)
        self._threads[task] = thread_id
        try:
            yield
        finally:
            if outer is ...:
                del self._threads[task]
            else:
                self._threads[task] = outer

    async def finish(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` to its end, even if the caller is cancelled meanwhile."""
        task = asyncio.create_task(work)
        self._kept.add(task)
        task.add_done_callback(self._kept.discard)
        await asyncio.shield(task)

    def cut(self, thread_ids: Iterable[str]) -> None:
        wanted = set(thread_ids)
        for task, thread_id in self._threads.items():
            if thread_id in wanted:
                task.cancel()

    async def close(self) -> None:
        for task in self._threads:
            task.cancel()
        await asyncio.gather(*self._threads, return_exceptions=True)
        await asyncio.gather(*self._kept, return_exceptions=True)
