"""What reserving and charging use, with no server around it."""

from sandboxd.control.replica import Replica
from sandboxd.control.spend.ledger import Ledger
from sandboxd.control.trees import Trees
from sandboxd.gateway.base import ModelCall


def ledger_of(config, replica, store=None):
    return Ledger(store, config.limits, Trees(store, config.limits), Replica(store, replica, ""))


def costing(usd):
    return ModelCall("anthropic", "anthropic", "model", cost_usd=usd)
