"""Charges each model call exactly once, also one whose server was killed under it, and halts work that is overspent."""

import asyncio
import time
from dataclasses import replace

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.spend import quotas
from sandboxd.control.spend.ledger import Ledger
from sandboxd.errors import Problem
from sandboxd.gateway.base import Caller, ModelCall
from sandboxd.models.upstreams import same_model
from sandboxd.rules.sandboxes.liveness import BEAT_SECONDS
from sandboxd.rules.trees import attempts, budgets
from sandboxd.rules.trees.stopping import halt
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import scopes
from sandboxd.store import threads
from sandboxd.store.accounts import quotas as stored_quotas
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree

_PATIENCE_ROUNDS = 10
"""How many looks in a row, a heartbeat apart, must find a replica dead before its calls are charged for it."""


def record(tx: Tx, ledger: Ledger, caller: Caller, call: ModelCall) -> None:
    """Replace the call's reservation with its cost. A call that is no longer open has been charged already."""
    if not (closed := spend.close(tx, caller.call_id)):
        return
    if closed.charged is None:
        _charge(tx, ledger, caller, call)
    elif call.cost_usd > (estimate := ModelCall.from_stored(closed.charged)).cost_usd:
        _charge(tx, ledger, caller, _beyond(estimate, call))


def _beyond(estimate: ModelCall, call: ModelCall) -> ModelCall:
    """What a call used past the estimate that was charged while its replica was taken for dead."""
    return replace(
        call,
        input_tokens=max(call.input_tokens - estimate.input_tokens, 0),
        output_tokens=max(call.output_tokens - estimate.output_tokens, 0),
        cache_read_tokens=max(call.cache_read_tokens - estimate.cache_read_tokens, 0),
        cache_write_tokens=max(call.cache_write_tokens - estimate.cache_write_tokens, 0),
        cost_usd=call.cost_usd - estimate.cost_usd,
        duration=max(call.duration - estimate.duration, 0),
        detail=call.detail or "the rest of a call that was estimated while its server was cut off from the database",
    )


def _charge(tx: Tx, ledger: Ledger, caller: Caller, call: ModelCall) -> None:
    known, event = threads.find(tx, caller.thread_id), call.event()
    if known is None:
        return
    # A call that was cut by archiving has still cost money.
    archived = [known.id, *threads.ancestors(tx, known)] if known.status == "archived" else []
    with ledger.trees.locked(tx, known.root_id, archived) as tree:
        if known.id not in tree.threads:  # It was archived while this waited for the tree's lock.
            return _charge(tx, ledger, caller, call)
        thread = tree.threads[known.id]
        budgets.charge(tree, thread, event)
        spend.record(tx, thread, event, tree.now)
        stored_quotas.charge(tx, scopes(thread.user, thread.project_id), call.cost_usd)
        tree.log_reported(thread, event, tree.now, caller.turn, 0)
        if not archived:
            halt_if_spent(tree, ledger.limits, thread)
        # A harness's side calls on a smaller model say nothing about the pool's entry.
        if attempts.is_current(thread, caller.attempt) and same_model(thread.model, call.model):
            attempts.fail_over(tree, thread, call.failure, call.detail)
    if archived:
        with ledger.trees.locked(tx, known.root_id) as tree:
            nearest = next((tree.threads[each] for each in archived if each in tree.threads), None)
            if nearest and (gauge := budgets.spent(tree, nearest)) and not gauge.holder.halted:
                budgets.enforce(tree, gauge)


def halt_if_spent(tree: StoredTree, limits: LimitsConfig, thread: Thread) -> Problem | None:
    """If a budget or quota over the thread has run out, end the work and return why.

    A budget ends all that is under its holder. A quota ends each thread that goes on to call, with its descendants.
    """
    refusal: Problem | None
    if gauge := budgets.spent(tree, thread):
        top, refusal = gauge.holder, gauge.refusal()
    else:
        accounts = quotas.accounts(tree.tx, limits, scopes(thread.user, thread.project_id))
        top, refusal = thread, quotas.spent(tree.tx, accounts)
    if refusal and not all(member.halted for member in tree.subtree(top)):
        halt(tree, top, "failed", refusal.code, refusal.message)
    return refusal


def record_abandoned(tx: Tx, ledger: Ledger, replica: str) -> bool:
    """Charge one call that a dead server had in flight, as it stood at its last note. False if none is left."""
    if found := spend.abandon(tx, replica, time.time()):
        _charge(tx, ledger, Caller(**found[0]), ModelCall.from_stored(found[1]))
    return bool(found)


async def charge_abandoned_calls(ledger: Ledger) -> None:
    """Charge the calls that dead servers left open, which frees their reservations.

    A replica that only lost the database for a while looks dead too, as all do when the database itself stalls. So it
    must stay silent through many looks, of which a stall, however long, is only one.
    """

    def silent(tx: Tx) -> set[str]:
        return spend.replicas_with_calls(tx) - ledger.replica.alive(tx)

    rounds: dict[str, int] = {}
    while True:
        rounds = {replica: rounds.get(replica, 0) + 1 for replica in await ledger.store.read(silent)}
        for replica, count in rounds.items():
            if count > _PATIENCE_ROUNDS or not ledger.store.shared:
                while await ledger.store.write(record_abandoned, ledger, replica):
                    pass
        if not ledger.store.shared:
            return
        await asyncio.sleep(BEAT_SECONDS)
