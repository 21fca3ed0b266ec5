"""The credentials that let a set-up command reach any public host, each good for one run."""

import asyncio
import hmac
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Run:
    token: str = field(default_factory=lambda: f"sbx_setup_{os.urandom(20).hex()}")
    connections: set[asyncio.Task[Any]] = field(default_factory=set)


class SetupRuns:
    """The credentials of the set-up commands that are running.

    They are kept in memory only: a sandbox's connections arrive at the replica that runs its set-up.
    """

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    @contextmanager
    def open(self, sandbox_id: str) -> Iterator[str]:
        """A new credential. Leaving revokes it, and cuts every connection that was made with it."""
        run = self._runs[sandbox_id] = _Run()
        try:
            yield run.token
        finally:
            if self._runs.get(sandbox_id) is run:
                del self._runs[sandbox_id]
            for connection in run.connections:
                connection.cancel()

    def is_running(self, sandbox_id: str) -> bool:
        return sandbox_id in self._runs

    def admit(self, sandbox_id: str, token: str) -> bool:
        """Whether this is the credential of the sandbox's present run. If so, the current task ends with that run."""
        run, task = self._runs.get(sandbox_id), asyncio.current_task()
        if not (run and task and hmac.compare_digest(token.encode(), run.token.encode())):
            return False
        run.connections.add(task)
        task.add_done_callback(run.connections.discard)
        return True
