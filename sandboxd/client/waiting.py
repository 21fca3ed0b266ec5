"""Waits on several things at once."""

from __future__ import annotations

from sandboxd.client.threads import WaitTimeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import TypeVar

    from sandboxd.client.threads import Thread

    T = TypeVar("T")


def merge(*sources: Iterable[T]) -> Iterator[T]:
    """The items of blocking sources, as they come. An error in one is raised here.

    A source that the caller walks away from ends at its next item, and never keeps the process alive.
    """
    import queue  # Loaded here, since most commands wait on nothing.
    import threading

    arrivals: queue.SimpleQueue[tuple[T, threading.Semaphore] | Exception | None] = queue.SimpleQueue()
    abandoned = False

    def drain(source: Iterable[T], room: threading.Semaphore) -> None:
        try:
            for item in source:
                room.acquire()
                if abandoned:
                    return
                arrivals.put((item, room))
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    rooms = [threading.Semaphore(8) for _ in sources]
    for source, room in zip(sources, rooms, strict=True):
        threading.Thread(target=drain, args=(source, room), daemon=True).start()
    try:
        for _ in sources:
            while (arrival := arrivals.get()) is not None:
                if isinstance(arrival, Exception):
                    raise arrival
                arrival[1].release()
                yield arrival[0]
    finally:
        abandoned = True
        for room in rooms:
            room.release()


def as_done(threads: Iterable[Thread], timeout: float | None = None) -> Iterator[Thread]:
    """Each thread as its wait ends. Those that outlast `timeout` are left out. Notices stay unread."""

    def wait(thread: Thread) -> Iterator[Thread]:
        try:
            yield thread.wait(timeout, peek=True)
        except WaitTimeout:
            return

    return merge(*map(wait, threads))
