"""What a keeper uses, and what it hands on to prepare a workspace."""

from dataclasses import dataclass

from sandboxd.config import Config
from sandboxd.control.auth.signing import Signer
from sandboxd.control.auth.vault import Vault
from sandboxd.control.links.connection_parts import ConnectionParts
from sandboxd.control.sandboxes.runtimes import Runtimes
from sandboxd.control.trees import Trees
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.gateway.server import Gateway
from sandboxd.runtimes import Runtime
from sandboxd.store.base import Store
from sandboxd.workspaces import Workspaces


@dataclass(frozen=True)
class ProvisionParts:
    config: Config
    store: Store
    trees: Trees
    workspaces: Workspaces
    gateway: Gateway
    vault: Vault
    saves: WorkStorage
    runtime: Runtime


@dataclass(frozen=True)
class KeeperParts:
    config: Config
    store: Store
    trees: Trees
    gateway: Gateway
    signer: Signer
    runtimes: Runtimes
    saves: WorkStorage
    provision: ProvisionParts
    connection: ConnectionParts
