"""What one replica needs to reserve a model call's cost and to charge it."""

from dataclasses import dataclass

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.replica import Replica
from sandboxd.control.trees import Trees
from sandboxd.store.base import Store


@dataclass(frozen=True)
class Ledger:
    store: Store
    limits: LimitsConfig
    trees: Trees
    replica: Replica
