"""All the parts of one running control plane, wired together. Only `server` and `api` see the whole."""

import os
from collections.abc import Sequence
from pathlib import Path

from sandboxd.config import Config
from sandboxd.control.auth.identity import Authenticator
from sandboxd.control.auth.signing import Signer
from sandboxd.control.auth.vault import Vault
from sandboxd.control.links.api_tunnels import ApiTunnels
from sandboxd.control.links.connection_parts import ConnectionParts
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.observe.doctor_parts import DoctorParts
from sandboxd.control.replica import Replica
from sandboxd.control.sandboxes.keeper import Keeper
from sandboxd.control.sandboxes.keeper_parts import KeeperParts, ProvisionParts
from sandboxd.control.sandboxes.keepers import Keepers
from sandboxd.control.sandboxes.runtimes import Runtimes
from sandboxd.control.spend.gateway_policy import StoredGatewayPolicy
from sandboxd.control.spend.ledger import Ledger
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.control.trees import Observer, Trees
from sandboxd.control.work.object_store import ObjectStores
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.gateway.server import Gateway
from sandboxd.models.catalog import Catalog
from sandboxd.rules.ids import new_id
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store
from sandboxd.telemetry.metrics import Metrics
from sandboxd.workspaces import Workspaces


class Plane:
    def __init__(
        self,
        *,
        config: Config,
        data_dir: Path,
        address: tuple[str, int],
        installation: str,
        store: Store,
        catalog: Catalog,
        signer: Signer,
        authenticator: Authenticator,
        runtimes: Runtimes,
        metrics: Metrics,
        observers: Sequence[Observer],
    ) -> None:
        """`address` is where this process's own API listens."""
        self.config, self.installation, self.store, self.catalog = config, installation, store, catalog
        self.signer, self.authenticator, self.runtimes, self.metrics = signer, authenticator, runtimes, metrics
        self.runtime = runtime = runtimes.configured

        url = os.environ.get("SANDBOXD_REPLICA_URL") or config.server.replica_url or f"http://{address[0]}:{address[1]}"
        self.replica = replica = Replica(store, new_id("rp"), url)
        self.trees = trees = Trees(store, config.limits, observers)
        self.tunnels = tunnels = ApiTunnels(address)
        self.vault = vault = Vault(store, data_dir)
        self.workspaces = workspaces = Workspaces(config.github, data_dir / "mirrors", config.egress)
        self.library = library = AgentLibrary(store, config, catalog, workspaces, data_dir)
        self.ledger = Ledger(store, config.limits, trees, replica)

        room = Room(data_dir)
        objects = ObjectStores(store, workspaces.git, room)
        self.space = space = StorageSpace(store, config.limits, room, objects)
        self.saves = saves = WorkStorage(store, config.limits, workspaces, room, objects, vault)

        # A keeper uses the gateway, whose policy borrows links from keepers. No keeper is made before both exist.
        self.keepers = Keepers(lambda sandbox: Keeper(keeper_parts, sandbox))
        self.lender = lender = LinkLender(store, replica, signer, self.keepers)
        policy = StoredGatewayPolicy(signer, self.ledger, saves, lender)
        self.gateway = gateway = Gateway(config, policy, catalog, workspaces)
        provision = ProvisionParts(config, store, trees, workspaces, gateway, vault, saves, runtime)
        connection = ConnectionParts(
            config, store, trees, workspaces, gateway, catalog, signer, vault, space, library, tunnels, saves
        )
        keeper_parts: KeeperParts = KeeperParts(
            config, store, trees, gateway, signer, runtimes, saves, provision, connection
        )

        self.spawn_parts = SpawnParts(config, store, trees, workspaces, runtime, space, library, lender)
        self.doctor_parts = DoctorParts(config, store, installation, workspaces, catalog, runtime, space)
