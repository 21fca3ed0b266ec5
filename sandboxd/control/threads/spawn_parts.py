"""What making a thread or a sandbox uses."""

from dataclasses import dataclass

from sandboxd.config import Config
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.control.trees import Trees
from sandboxd.runtimes import Runtime
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class SpawnParts:
    config: Config
    store: Store
    trees: Trees
    workspaces: Workspaces
    runtime: Runtime
    space: StorageSpace
    library: AgentLibrary
    lender: LinkLender
