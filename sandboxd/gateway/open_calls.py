"""The work that the gateway has in flight, so that a stop or a shutdown can end it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sandboxd.gateway.base import Caller, EgressGrant, McpCaller
from sandboxd.tasks import TaskSet, cancel

_Decision = TypeVar("_Decision", Caller, EgressGrant, McpCaller)


class OpenCalls:
    def __init__(self) -> None:
        self._threads: dict[asyncio.Task[Any], str | None] = {}
        self._kept = TaskSet()
        self._deciding: dict[object, set[str]] = {}

    async def decide(self, ask: Callable[[], Awaitable[_Decision]]) -> _Decision:
        """Returns the decision of `ask`.

        It asks again if the thread was cut while the answer was on its way, since that may be from before the stop.
        """
        ticket = object()
        try:
            while True:
                cut = self._deciding[ticket] = set()
                decision = await ask()
                if decision.thread_id not in cut:
                    return decision
        finally:
            del self._deciding[ticket]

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
        await asyncio.shield(self._kept.start(work))

    def cut(self, thread_ids: Iterable[str]) -> None:
        wanted = set(thread_ids)
        for cut in self._deciding.values():
            cut |= wanted
        for task, thread_id in self._threads.items():
            if thread_id in wanted:
                task.cancel()

    async def close(self) -> None:
        await cancel(*self._threads)
        await self._kept.wait()
