"""Charges each model call that the gateway has passed, also one whose server was killed under it."""

from dataclasses import asdict

from sandboxd.control import replicas
from sandboxd.control.plane import Plane
from sandboxd.gateway.base import Caller, ModelCall
from sandboxd.model import budgets, reports
from sandboxd.model.users import scopes
from sandboxd.store import quotas, spend, threads
from sandboxd.store.base import Tx


def record(tx: Tx, plane: Plane, caller: Caller, call: ModelCall) -> None:
    spend.close(tx, caller.call_id)
    known, fields = threads.find(tx, caller.thread_id), asdict(call)
    if known is None:
        return
    # A call that was cut by archiving has still cost money.
    archived = [known.id, *threads.ancestors(tx, known)] if known.status == "archived" else []
    with plane.tree(tx, known.root_id, archived) as tree:
        if known.id not in tree.threads:  # It was archived while this waited for the tree's lock.
            return record(tx, plane, caller, call)
        thread = tree.threads[known.id]
        budgets.charge(tree, thread, fields)
        spend.record(tx, thread, fields, tree.now)
        quotas.charge(tx, scopes(thread.user, thread.project_id), call.cost_usd)
        tree.log_reported(thread, "model.call", tree.now, caller.turn, fields, 0)
        # A harness's side calls on a smaller model say nothing about the pool's entry.
        if reports.is_current(thread, caller.attempt) and (thread.model or "").endswith(call.model):
            reports.fail_over(tree, thread, call.failure, call.detail)


def record_abandoned(tx: Tx, plane: Plane) -> None:
    """Charge the calls that a dead server had in flight, as they stood at its last note."""
    for caller, call in spend.left_open(tx, replicas.alive(tx, plane)):
        record(tx, plane, Caller(**caller), ModelCall(**call))
