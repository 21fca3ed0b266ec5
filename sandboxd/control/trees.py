"""Locks a tree of threads for a change, and commits that change with all that follows from it."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.tree_context import StoredTreeContext
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.trees.scheduling import advance
from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.rules.trees.tree import Limits
from sandboxd.store import sandboxes, threads
from sandboxd.store.base import Store, T, Tx
from sandboxd.store.trees import StoredTree

Observer = Callable[[Sequence[Event], Mapping[str, Thread]], None]
"""Is shown the events that this replica commits."""


class Trees:
    def __init__(self, store: Store, limits: LimitsConfig, observers: Sequence[Observer] = ()) -> None:
        self.store = store
        self._limits = Limits(**limits.model_dump(include=set(Limits.__annotations__)))
        self._observers = observers

    @contextmanager
    def locked(self, tx: Tx, root_id: str, only: Collection[str] = ()) -> Iterator[StoredTree]:
        """Lock a tree for a change; afterwards, start whatever that change makes possible, and save it all.

        With `only`, those threads are loaded just to append to their logs.
        """
        context = StoredTreeContext(tx)
        tree = context.tree = StoredTree(tx, root_id, self._limits, context, time.time(), only)
        yield tree
        if not only:
            advance(tree)
        tree.save()
        _withdraw_unwanted_sandboxes(tx, tree)
        tx.afterwards += [partial(observer, tree.events, tree.threads) for observer in self._observers]

    async def change(self, root_id: str, rule: Callable[[StoredTree], T]) -> T:
        """Apply `rule` to a locked tree, in a transaction of its own."""

        def apply(tx: Tx) -> T:
            with self.locked(tx, root_id) as tree:
                return rule(tree)

        return await self.store.write(apply)


def _withdraw_unwanted_sandboxes(tx: Tx, tree: StoredTree) -> None:
    """Take a sandbox out of line if the last turn that waited for it has ended. A waiting command puts it back."""
    ended = (tree.threads[turn.thread_id] for turn in tree.turns)
    for sandbox_id in sorted({thread.sandbox_id for thread in ended if thread.sandbox_id and not thread.started_at}):
        with sandboxes.changing(tx, sandbox_id) as sandbox:
            if not threads.active_in(tx, sandbox_id):
                sandbox_states.leave_line(sandbox)
