"""The space that users' data takes in the database and on the server's disk, and its limits."""

from dataclasses import dataclass

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.work.object_store import ObjectStores
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store


@dataclass(frozen=True)
class StorageSpace:
    store: Store
    limits: LimitsConfig
    room: Room
    objects: ObjectStores
