"""The one watch on an installation's pods. It only wakes those who wait; they then read the pod itself."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandboxd.errors import Unavailable
from sandboxd.runtimes.kubernetes import status
from sandboxd.runtimes.kubernetes.api import ApiRefused, Json, KubernetesApi
from sandboxd.tasks import cancel

logger = logging.getLogger(__name__)

WATCH_SECONDS = 30
_EXPIRED = 410
_REMEMBERED = 1000


class PodWatch:
    def __init__(self, api: KubernetesApi, selector: str) -> None:
        self.endings: dict[str, str] = {}
        """Why the latest pods to end did so, by name. An evicted pod is gone before anyone asks."""
        self._api, self._selector = api, selector
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._task: asyncio.Task[None] | None = None
        self._open = False

    async def check(self) -> None:
        """Raises if the cluster cannot be watched. It costs no call while the watch is open."""
        self._start()
        if not self._open:
            await self._present_version()

    @contextmanager
    def following(self, name: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever that pod may have changed."""
        self._start()
        changed = asyncio.Event()
        self._waiting.setdefault(name, set()).add(changed)
        try:
            yield changed
        finally:
            self._waiting[name].remove(changed)
            if not self._waiting[name]:
                del self._waiting[name]

    async def close(self) -> None:
        if self._task:
            await cancel(self._task)

    def _start(self) -> None:
        self._task = self._task or asyncio.create_task(self._run(), name="pod watch")

    async def _present_version(self) -> str:
        page = await self._api.call("GET", "pods", labelSelector=self._selector, limit=1)
        return str(page["metadata"]["resourceVersion"])

    async def _run(self) -> None:
        while True:
            try:
                await self._follow(await self._present_version())
            except Exception as error:
                self._open = False
                if not (isinstance(error, ApiRefused) and error.answer == _EXPIRED):
                    logger.warning("watching pods: %s", error, exc_info=not isinstance(error, Unavailable))
                    await asyncio.sleep(1)

    async def _follow(self, version: str) -> None:
        self._open = True
        # What changed while no watch was open is never replayed.
        for name in self._waiting:
            self._wake(name)
        while True:
            events = self._api.watch("pods", WATCH_SECONDS, labelSelector=self._selector, resourceVersion=version)
            async for event in events:
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(event["type"], event["object"])

    def _note(self, change: str, pod: Json) -> None:
        name = pod["metadata"]["name"]
        if change == "ADDED":
            self.endings.pop(name, None)
        elif (reason := status.ending(pod)) in ("oom", "evicted"):
            self.endings[name] = reason
            if len(self.endings) > _REMEMBERED:
                del self.endings[next(iter(self.endings))]
        self._wake(name)

    def _wake(self, name: str) -> None:
        for changed in self._waiting.get(name, ()):
            changed.set()


async def next_change(changed: asyncio.Event, seconds: float) -> None:
    """Wait for a change, or that long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await changed.wait()
    changed.clear()
