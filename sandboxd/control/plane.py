"""The parts of one running control plane."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from sandboxd.config import Config
from sandboxd.control.auth.signing import Signer
from sandboxd.control.threads.tree_context import StoredTreeContext
from sandboxd.control.work.object_store import ObjectStores
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes.liveness import Contact
from sandboxd.rules.trees.scheduling import advance
from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.rules.trees.tree import Limits
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store, T, Tx
from sandboxd.store.trees import StoredTree

if TYPE_CHECKING:
    from sandboxd.control.sandboxes.keepers import Keepers
    from sandboxd.gateway.server import Gateway
    from sandboxd.models.catalog import Catalog
    from sandboxd.rules.sandboxes.sandbox import Sandbox
    from sandboxd.runtimes import Runtime
    from sandboxd.telemetry.metrics import Metrics
    from sandboxd.workspaces import Workspaces


@dataclass
class Plane:
    config: Config
    data_dir: Path
    store: Store
    installation: str
    admin_token: str = field(repr=False)
    signer: Signer
    runtime: Runtime
    hosts: Runtime
    catalog: Catalog
    workspaces: Workspaces
    metrics: Metrics
    gateway: Gateway = field(init=False)
    address: tuple[str, int] = field(init=False)
    """Where this process's own API listens."""
    replica: str = field(default_factory=lambda: new_id("rp"))
    contact: Contact | None = None
    """This replica's own run of heartbeats."""
    keepers: Keepers = field(init=False)
    api_tunnels: dict[tuple[str, int], str] = field(default_factory=dict)
    """The sandbox behind each connection that a link has made to the API, by the connection's own address."""
    observers: list[Callable[[Sequence[Event], Mapping[str, Thread]], None]] = field(default_factory=list)
    """Each is shown the events that this replica commits."""
    draining: bool = False
    """Set at shutdown: waits return and streams end, and their clients come back to another replica."""

    def __post_init__(self) -> None:
        self.limits = Limits(**self.config.limits.model_dump(include=set(Limits.__annotations__)))

    @cached_property
    def room(self) -> Room:
        return Room(self.data_dir)

    @cached_property
    def objects(self) -> ObjectStores:
        return ObjectStores(self.store, self.workspaces.git, self.room)

    def runtime_of(self, sandbox: Sandbox) -> Runtime:
        return self.hosts if sandbox.kind == "host" else self.runtime

    @contextmanager
    def tree(self, tx: Tx, root_id: str, only: Collection[str] = ()) -> Iterator[StoredTree]:
        """Lock a tree for a change; afterwards, start whatever that change makes possible, and save it all.

        With `only`, those threads are loaded just to append to their logs.
        """
        context = StoredTreeContext(tx)
        tree = context.tree = StoredTree(tx, root_id, self.limits, context, time.time(), only)
        yield tree
        if not only:
            advance(tree)
        tree.save()
        tx.afterwards += [partial(observer, tree.events, tree.threads) for observer in self.observers]

    async def change(self, root_id: str, rule: Callable[[StoredTree], T]) -> T:
        def apply(tx: Tx) -> T:
            with self.tree(tx, root_id) as tree:
                return rule(tree)

        return await self.store.write(apply)
