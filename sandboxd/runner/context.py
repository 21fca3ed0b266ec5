"""The parts of a runner that all of its threads and commands share."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from sandboxd.runner.environment import Environment
from sandboxd.runner.log.spool import Spool
from sandboxd.runner.processes import Processes
from sandboxd.runner.settings import Settings
from sandboxd.runner.system import System
from sandboxd.runner.tunnels import Tunnels
from sandboxd.tasks import TaskSet

T = TypeVar("T")


def load_system(isolated: bool) -> System:
    if sys.platform != "linux":
        return System()
    from sandboxd.runner.linux import Linux

    return Linux(isolated)


class Context:
    def __init__(self, settings: Settings, tunnels: Tunnels) -> None:
        self.settings = settings
        self.tunnels = tunnels
        self.system = load_system(settings.isolated)
        self.processes = Processes(self.system)
        self.restarted = settings.spool.exists()
        self.spool = Spool(settings.spool)
        self.environment = Environment(settings, tunnels)
        self.idle_seconds = 300.0
        self.turns_running = 0
        self.oom_kills_named = 0
        self.tasks = TaskSet()

    def background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that outlives the link that asked for it."""
        return self.tasks.start(work)
