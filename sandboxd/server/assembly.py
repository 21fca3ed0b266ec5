"""Builds a control plane from a configuration, runs its background work, and takes it down in order."""

import asyncio
import logging
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from sandboxd import runtimes
from sandboxd.config import Config
from sandboxd.config.base import read_secret
from sandboxd.control.auth.keys import load_signer
from sandboxd.control.links import replicas
from sandboxd.control.plane import Plane
from sandboxd.control.projects import submodules
from sandboxd.control.sandboxes import reconcile, spares, supervisor
from sandboxd.control.sandboxes.keeper import Keeper
from sandboxd.control.sandboxes.keepers import Keepers
from sandboxd.control.spend import charging, quota_actions, storage, unmeasured_volumes
from sandboxd.control.spend.gateway_policy import StoredGatewayPolicy
from sandboxd.control.work import saved_work
from sandboxd.errors import Problem
from sandboxd.gateway.server import Gateway
from sandboxd.link import bundle
from sandboxd.models.catalog import Catalog
from sandboxd.runtimes.host import HostRuntime
from sandboxd.server import datadir
from sandboxd.store import settings
from sandboxd.store.base import Store, Tx
from sandboxd.store.replicas import sign_off
from sandboxd.tasks import TaskSet
from sandboxd.telemetry import export_enabled, logs
from sandboxd.telemetry.metrics import Metrics
from sandboxd.workspaces import Workspaces

logger = logging.getLogger(__name__)

Service = Callable[[Plane], Awaitable[None]]
SERVICES: list[Service] = [
    supervisor.supervise,
    quota_actions.cut_paused_calls,
    spares.refill,
    charging.charge_for_the_dead,
    reconcile.run_timers,
    reconcile.reconcile,
    reconcile.retain,
    storage.keep_measuring,
    unmeasured_volumes.measure_near_quota,
    storage.keep_tidy,
    saved_work.secure_older_saves,
    submodules.adopt_all,
]


def _store(config: Config, directory: Path) -> Store:
    if url := read_secret(config.server.database_url_env, config.server.database_url_file):
        from sandboxd.store.backends.postgres import PostgresStore

        return PostgresStore(url)
    from sandboxd.store.backends.sqlite import SqliteStore

    return SqliteStore(directory / "sandboxd.db")


def _installation(tx: Tx) -> str:
    return str(settings.setdefault(tx, settings.SYSTEM, "installation", secrets.token_hex(6)))


@asynccontextmanager
async def assembled(config: Config, directory: Path, address: tuple[str, int]) -> AsyncIterator[Plane]:
    async with AsyncExitStack() as stack:
        catalog = Catalog(config)
        store = _store(config, directory)
        await store.open()
        stack.push_async_callback(store.close)
        installation, admin_token = await store.write(_installation), datadir.admin_token(directory)
        plane = Plane(
            config=config,
            data_dir=directory,
            store=store,
            installation=installation,
            admin_token=admin_token,
            signer=await load_signer(store, directory, admin_token),
            runtime=runtimes.load(config, installation),
            hosts=HostRuntime(),
            catalog=catalog,
            workspaces=Workspaces(config.github, directory / "mirrors", config.egress),
            metrics=Metrics(),
        )
        plane.address = address
        plane.keepers = Keepers(lambda sandbox: Keeper(plane, sandbox))
        plane.observers += [plane.metrics.count, logs.log_events]
        plane.gateway = Gateway(config, StoredGatewayPolicy(plane), catalog, plane.workspaces)
        services = list(SERVICES)
        if export_enabled():
            from sandboxd.control.observe.export import Exporter

            exporter = Exporter(store, config.telemetry, installation)
            services.append(lambda _: exporter.run())
        if config.webhooks:
            from sandboxd.control.observe.webhooks import Endpoint

            services += [Endpoint(plane, name).run for name in config.webhooks]
        if store.shared:
            await replicas.announce(plane)
            stack.push_async_callback(store.write, sign_off, plane.replica)
            services.append(replicas.beat)
        for part in (plane.runtime, plane.hosts, plane.workspaces, plane.gateway):
            stack.push_async_callback(part.close)
        await asyncio.to_thread(bundle.packed, sys.implementation.cache_tag)
        stack.push_async_callback(spares.remove_own, plane)
        stack.push_async_callback(plane.keepers.close)
        running = TaskSet()
        stack.push_async_callback(running.close)
        for service in services:
            running.start(_keep_running(service, plane))
        yield plane


async def _keep_running(service: Service, plane: Plane) -> None:
    while True:
        try:
            return await service(plane)
        except Exception as error:
            expected = isinstance(error, Problem)  # Such as a store that is down.
            logger.error("%s failed, and starts again: %s", service.__name__, error, exc_info=not expected)
            await asyncio.sleep(1)
