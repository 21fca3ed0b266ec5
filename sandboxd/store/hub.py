"""Wake-ups. A topic says only that something was committed; whoever wakes reads the store."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

SANDBOXES = "sandboxes"
ROOTS = "roots"
TIMERS = "timers"
OUTBOX = "outbox"


def log_of(thread_id: str) -> str:
    return f"log:{thread_id}"


def tree_of(root_id: str) -> str:
    return f"tree:{root_id}"


def sandbox(sandbox_id: str) -> str:
    return f"sandbox:{sandbox_id}"


class Watch:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, timeout: float | None = None) -> bool:
        """Whether a topic has been published since the last wait, or is within `timeout`."""
        try:
            async with asyncio.timeout(timeout):
                await self.event.wait()
        except TimeoutError:
            return False
        self.event.clear()
        return True


class Hub:
    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = defaultdict(set)
        self.draining = False
        """Set at shutdown: waits return and streams end, and their clients come back to another replica."""

    @contextmanager
    def watch(self, *topics: str) -> Iterator[Watch]:
        """Watch topics for a block. Open it before reading, so that no commit falls between the read and the wait."""
        watch = Watch()
        for topic in topics:
            self._watches[topic].add(watch)
        try:
            yield watch
        finally:
            for topic in set(topics):
                self._watches[topic].discard(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def publish(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for watch in self._watches.get(topic, ()):
                watch.event.set()

    def publish_all(self) -> None:
        self.publish(self._watches)

    def drain(self) -> None:
        self.draining = True
        self.publish_all()
