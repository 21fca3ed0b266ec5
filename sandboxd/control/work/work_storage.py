"""Where a sandbox's work is saved to and restored from."""

from dataclasses import dataclass, field

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.auth.vault import Vault
from sandboxd.control.work.diff_cache import DiffCache
from sandboxd.control.work.object_store import ObjectStores
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class WorkStorage:
    store: Store
    limits: LimitsConfig
    workspaces: Workspaces
    room: Room
    objects: ObjectStores
    vault: Vault
    diffs: DiffCache = field(default_factory=DiffCache)
