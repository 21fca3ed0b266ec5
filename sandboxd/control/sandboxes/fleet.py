"""Answers the capacity planner's questions from the store, each at most once in a transaction."""

from collections.abc import Callable, Iterable
from functools import cache

from sandboxd.config import Config
from sandboxd.control.spend import quotas
from sandboxd.rules.sandboxes.capacity import Limit
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import EVERYONE
from sandboxd.store import sandboxes, threads
from sandboxd.store.accounts.quotas import Account
from sandboxd.store.base import Tx


class StoredFleet:
    def __init__(
        self,
        tx: Tx,
        config: Config,
        accounts: Iterable[Account] = (),
        idle_seconds: Callable[[str], float | None] = lambda _: None,
    ) -> None:
        """`accounts` are those that the caller has read already."""
        self._tx, self._config, self._idle_seconds = tx, config, idle_seconds
        self._accounts = {account.scope: account for account in accounts}
        self._waiting = cache(lambda: sandboxes.in_line(tx))
        self._depths = cache(lambda: threads.depths_in_line(tx))
        self._count_awake = cache(lambda scope: sandboxes.count_awake(tx, scope))
        self._tree = cache(lambda root_id: threads.live_tree(tx, root_id))
        self._limit = cache(self._read_limit)

    def _read_limit(self, scope: str) -> Limit | None:
        if scope == EVERYONE:
            return Limit(self._config.sandbox.max, "sandbox.max")
        most = (self._accounts.get(scope) or quotas.accounts(self._tx, self._config.limits, [scope])[0]).sandboxes
        return None if most is None else Limit(most, "the quota of " + " ".join(quotas.named(self._tx, scope)))

    def limit(self, scope: str) -> Limit | None:
        return self._limit(scope)

    def waiting(self) -> list[Sandbox]:
        return self._waiting()

    def depth(self, sandbox_id: str) -> int:
        return self._depths().get(sandbox_id, 0) if len(self.waiting()) > 1 else 0

    def count_awake(self, scope: str) -> int:
        return self._count_awake(scope)

    def awake(self, scope: str) -> list[Sandbox]:
        return sandboxes.awake(self._tx, scope)

    def idle_seconds(self, sandbox_id: str) -> float | None:
        return self._idle_seconds(sandbox_id)

    def sandbox(self, sandbox_id: str) -> Sandbox:
        return sandboxes.get(self._tx, sandbox_id)

    def running_in(self, sandbox_id: str) -> list[Thread]:
        return [thread for thread in threads.active_in(self._tx, sandbox_id) if thread.status == "running"]

    def tree(self, root_id: str) -> list[Thread]:
        return self._tree(root_id)
