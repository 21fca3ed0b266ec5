"""Starting, racing and ending asyncio tasks. Every task belongs to a call, a block or a `TaskSet`, which ends it.

Only the standard library is used, since the runner imports this too.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


async def race(*contenders: Awaitable[T]) -> T:
    """Return or raise as the first to end does, once the rest are cancelled and over. In a tie, the earlier one wins.

    A future or a task has an owner already, so it is only watched, and never cancelled.
    """
    futures = [asyncio.ensure_future(each) for each in contenders]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)  # noqa: TID251
        return next(future for future in futures if future.done()).result()
    finally:
        await cancel(*(future for future, given in zip(futures, contenders, strict=True) if future is not given))


async def failure_of(work: Awaitable[object]) -> NoReturn:
    """Run `work` as a contender that ends a `race` only by raising."""
    await work
    while True:
        await asyncio.Event().wait()


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    """Cancel these and wait until they are over. Their errors are dropped, as nobody wants their results any more."""
    for task in tasks:
        task.cancel()
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
    if running := [task for task in tasks if not task.done()]:
        await asyncio.wait(running)


@asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` beside a block, and `cancel` it when the block ends."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        await cancel(task)


class TaskSet:
    """The running tasks of one owner, which outlive the calls that start them. One's failure ends no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T], name: str | None = None) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def wait(self, timeout: float | None = None) -> None:
        """Wait until those that run now are over, or that long."""
        if self._running:
            await asyncio.wait(self._running, timeout=timeout)

    def cancel(self) -> None:
        """Cancel them all, for an owner that cannot wait."""
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        """Cancel them all, and wait until they are over."""
        await cancel(*self._running)
