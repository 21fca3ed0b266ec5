"""Whose open calls another replica charges, on a real PostgreSQL."""

import asyncio

from sandboxd.config import Config
from sandboxd.control.spend import charging, reserving
from sandboxd.gateway.base import Caller
from sandboxd.rules.trees import spawning
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import threads
from sandboxd.store.accounts import spend
from sandboxd.store.backends.postgres import PostgresStore
from tests.spend.ledgers import costing, ledger_of


async def test_a_dead_replicas_call_is_charged_once_and_a_stalled_ones_is_left_to_it(postgres_url, monkeypatch):
    store, looks = PostgresStore(postgres_url), []
    await store.open()
    watcher, dead, stalled = (ledger_of(Config(), name, store) for name in ("watcher", "dead", "stalled"))
    callers = {ledger.replica.id: Caller("t", 0, 0, ledger.replica.id, ("t",)) for ledger in (dead, stalled)}

    def begin(tx):
        with watcher.trees.locked(tx, "t") as tree:
            spawning.join(tree, Thread("t", "t", "admin", "pi", "0" * 32, 0), None)
        for ledger in (dead, stalled):
            reserving.try_reserve(tx, ledger, callers[ledger.replica.id], 5, costing(1))

    def alive(tx):
        """The stalled one is heard again at the fifth look."""
        looks.append(tx)
        return {"watcher", "stalled"} if len(looks) >= 5 else {"watcher"}

    await store.write(begin)
    monkeypatch.setattr(charging, "BEAT_SECONDS", 0)
    monkeypatch.setattr(watcher.replica, "alive", alive)
    with store.hub.watch(spend.FREED) as watch:
        watching = asyncio.create_task(charging.charge_abandoned_calls(watcher))
        await watch.wait()
    assert await store.read(spend.replicas_with_calls) == {"stalled"}
    assert (await store.read(threads.get, "t")).cost_usd == 1
    for caller in [*callers.values()] * 2:  # The dead one was only cut off, and each is retried.
        await store.write(charging.record, stalled, caller, costing(3))
    assert (await store.read(threads.get, "t")).cost_usd == 3 + 3
    watching.cancel()
    await store.close()
