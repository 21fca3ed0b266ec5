"""Where agent definitions are read from, and the models that they may name."""

from dataclasses import dataclass
from pathlib import Path

from sandboxd.config import Config
from sandboxd.models.catalog import Catalog
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class AgentLibrary:
    store: Store
    config: Config
    catalog: Catalog
    workspaces: Workspaces
    data_dir: Path
