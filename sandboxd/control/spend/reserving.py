"""Reserves what each model call may cost, and makes a call wait while others may use up its budget or quota."""

import asyncio
from weakref import WeakValueDictionary

from sandboxd.control.spend import charging, quotas
from sandboxd.control.spend.ledger import Ledger
from sandboxd.control.trees import Trees
from sandboxd.errors import Forbidden, Problem
from sandboxd.gateway.base import Caller, ModelCall
from sandboxd.rules import reservations
from sandboxd.rules.reservations import Allowance
from sandboxd.rules.trees import budgets
from sandboxd.rules.trees.thread import Thread
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx

_RECHECK_SECONDS = 1
"""A call's end wakes those that wait. A budget or quota that is raised is noticed within this long."""


def require_running(thread: Thread) -> None:
    if thread.halted and thread.reason == "budget" and thread.detail:
        raise Forbidden("budget", thread.detail)
    if thread.halted:
        raise Forbidden("stopped", f"thread {thread.id} is stopped")


def try_reserve(tx: Tx, ledger: Ledger, caller: Caller, usd: float, so_far: ModelCall) -> Allowance | Problem | None:
    """Open the call, or return the allowance that it must wait for, or why it is refused.

    A refusal that halts work is returned and not raised, since the halt has to be committed.
    """
    limits, root_id = ledger.limits, caller.lineage[-1]
    with ledger.trees.locked(tx, root_id, caller.lineage) as tree:
        thread = tree.live(caller.thread_id)
        require_running(thread)
        monthly = quotas.lock_allowances(tx, limits, thread.user, thread.project_id)
        if not budgets.spent(tree, thread) and all(each.spent_usd < each.allowed_usd for each in monthly):
            held = spend.reservations(tx, thread, across_trees=bool(monthly))
            blocking = reservations.blocking_allowance([*budgets.allowances(tree, thread), *monthly], held)
            reservations.show_wait(tree, thread, blocking)
            if blocking is None:
                spend.open_call(tx, ledger.replica.id, thread, caller.lineage, caller.stored(), usd, vars(so_far))
            return blocking
    with ledger.trees.locked(tx, root_id) as tree:
        refusal = charging.halt_if_spent(tree, limits, tree.live(caller.thread_id))
    return refusal or try_reserve(tx, ledger, caller, usd, so_far)  # The month has just turned.


def release(tx: Tx, trees: Trees, caller: Caller) -> None:
    """Forget a call that was never sent."""
    spend.close(tx, caller.call_id)
    with trees.locked(tx, caller.lineage[-1], [caller.thread_id]) as tree:
        if thread := tree.threads.get(caller.thread_id):
            reservations.show_wait(tree, thread, None)


class WaitingCalls:
    """This replica's calls that have yet to start. Of those that wait for one allowance, only the first asks again."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._attempts: dict[str, asyncio.Task[Allowance | Problem | None]] = {}

    async def reserve(self, caller: Caller, usd: float, so_far: ModelCall) -> None:
        store = self._ledger.store

        async def attempt() -> str | None:
            asking = asyncio.create_task(store.write_unsynced(try_reserve, self._ledger, caller, usd, so_far))
            self._attempts[caller.call_id] = asking
            outcome = await asyncio.shield(asking)
            if isinstance(outcome, Problem):
                raise outcome
            return outcome.holder if outcome else None

        holder = await attempt()
        while line := holder:
            async with self._lines.setdefault(line, asyncio.Lock()):
                with store.hub.watch(spend.FREED) as watch:
                    while (holder := await attempt()) == line:
                        await watch.wait(_RECHECK_SECONDS)
        del self._attempts[caller.call_id]

    async def release(self, caller: Caller) -> None:
        """Free the reservation of a call that was never sent.

        An attempt that was on its way when the caller left may still commit, so this waits for it.
        """
        if asking := self._attempts.pop(caller.call_id, None):
            await asyncio.gather(asking, return_exceptions=True)
        await self._ledger.store.write(release, self._ledger.trees, caller)
