"""What `doctor` examines in a running server."""

from dataclasses import dataclass

from sandboxd.config import Config
from sandboxd.control.spend.space import StorageSpace
from sandboxd.models.catalog import Catalog
from sandboxd.runtimes import Runtime
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class DoctorParts:
    config: Config
    store: Store
    installation: str
    workspaces: Workspaces
    catalog: Catalog
    runtime: Runtime
    space: StorageSpace
