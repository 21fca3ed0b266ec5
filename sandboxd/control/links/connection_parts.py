"""What the server's end of a link uses to configure its runner and to answer it."""

from dataclasses import dataclass

from sandboxd.config import Config
from sandboxd.control.auth.signing import Signer
from sandboxd.control.auth.vault import Vault
from sandboxd.control.links.api_tunnels import ApiTunnels
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.control.trees import Trees
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.gateway.server import Gateway
from sandboxd.models.catalog import Catalog
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class ConnectionParts:
    config: Config
    store: Store
    trees: Trees
    workspaces: Workspaces
    gateway: Gateway
    catalog: Catalog
    signer: Signer
    vault: Vault
    space: StorageSpace
    library: AgentLibrary
    tunnels: ApiTunnels
    saves: WorkStorage
