"""Answers a tree's questions about sandboxes, logs and cooldowns from the store, inside the tree's transaction."""

import time

from sandboxd.control.checks import candidates
from sandboxd.rules.event_types import Candidate
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import OFFLINE, Sandbox
from sandboxd.rules.trees.attempts import name_of
from sandboxd.rules.trees.thread import PoolEntry, Thread
from sandboxd.store import events, sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree

COOLDOWNS = "cooldowns"
COOLDOWN_SECONDS = 60


class StoredTreeContext:
    tree: StoredTree

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._sandboxes: dict[str, Sandbox] = {}

    def _sandbox(self, sandbox_id: str) -> Sandbox:
        if sandbox_id not in self._sandboxes:
            self._sandboxes[sandbox_id] = sandboxes.get(self._tx, sandbox_id, lock=True)
        return self._sandboxes[sandbox_id]

    def wake(self, sandbox_id: str) -> str | None:
        sandbox = self._sandbox(sandbox_id)
        if sandbox_states.takes_turns(sandbox):
            return sandbox.detail if sandbox.reason == OFFLINE else None
        with sandboxes.changing(self._tx, sandbox):
            sandbox_states.wake(sandbox)
        return (sandbox.reason == sandbox_states.NO_ROOM and sandbox.detail) or "its sandbox is starting"

    def is_ready(self, sandbox_id: str) -> bool:
        return self._sandbox(sandbox_id).state == "ready"

    def output(self, thread: Thread, limit: int) -> str:
        self.tree.flush_events()
        return events.written(self._tx, thread.id, thread.turn, thread.turn_seq, limit=limit)

    def candidate(self, thread: Thread) -> Candidate:
        self.tree.flush_events()
        settled_now = [turn for turn in self.tree.turns if turn.thread_id == thread.id]
        return candidates.row_of(self._tx, thread, settled_now)

    def waiting_bytes(self, thread: Thread) -> int:
        self.tree.flush_events()
        return events.size(self._tx, thread.id, [message.seq for message in self.tree.inbox[thread.id]])

    def is_cooling(self, user: str, entry: PoolEntry) -> bool:
        return (settings.get(self._tx, COOLDOWNS, f"{user} {name_of(entry)}") or 0) > time.time()

    def cool(self, user: str, entry: PoolEntry) -> None:
        settings.put(self._tx, COOLDOWNS, f"{user} {name_of(entry)}", time.time() + COOLDOWN_SECONDS)
