"""Builds a control plane from a configuration, runs its background work, and takes it down in order."""

import asyncio
import logging
import secrets
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from sandboxd import runtimes
from sandboxd.config import Config
from sandboxd.config.base import read_secret
from sandboxd.control import retention
from sandboxd.control.auth.identity import Authenticator
from sandboxd.control.auth.keys import load_signer
from sandboxd.control.checkpoints import thinning
from sandboxd.control.environments import collecting
from sandboxd.control.plane import Plane
from sandboxd.control.projects import submodules
from sandboxd.control.sandboxes import reconcile, spares, supervisor
from sandboxd.control.sandboxes.runtimes import Runtimes
from sandboxd.control.spend import charging, quota_actions, storage, unmeasured_volumes
from sandboxd.control.threads import indexing, timers
from sandboxd.control.work import saved_work
from sandboxd.errors import Problem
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

logger = logging.getLogger(__name__)

Service = partial[Coroutine[None, None, None]]


def _services(plane: Plane) -> list[Service]:
    """The background work of every server."""
    return [
        partial(supervisor.supervise, plane.trees, plane.config, plane.keepers, plane.replica),
        partial(quota_actions.cut_paused_calls, plane.store, plane.gateway),
        partial(spares.refill, plane.store, plane.config, plane.runtime),
        partial(charging.charge_abandoned_calls, plane.ledger),
        partial(timers.run_timers, plane.trees),
        partial(indexing.keep_indexing, plane.store),
        partial(reconcile.reconcile, plane.store, plane.runtime),
        partial(collecting.collect, plane.store, plane.runtime),
        partial(retention.remove_old_trees, plane.store, plane.config.limits),
        partial(storage.keep_measuring, plane.space),
        partial(unmeasured_volumes.measure_near_quota, plane.config, plane.lender),
        partial(storage.keep_reclaiming_space, plane.space),
        partial(thinning.keep_within_quotas, plane.saves),
        partial(saved_work.secure_older_saves, plane.saves),
        partial(submodules.adopt_all, plane.store, plane.workspaces),
        partial(retention.remove_leftovers, plane.store, plane.config.sandbox),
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
        signer, metrics = await load_signer(store, directory, admin_token), Metrics()
        plane = Plane(
            config=config,
            data_dir=directory,
            address=address,
            installation=installation,
            store=store,
            catalog=catalog,
            signer=signer,
            authenticator=Authenticator(store, signer, admin_token),
            runtimes=Runtimes(runtimes.load(config, installation), HostRuntime()),
            metrics=metrics,
            observers=[metrics.count, logs.log_events],
        )
        services = _services(plane)
        if export_enabled():
            from sandboxd.control.observe.export import Exporter

            exporter = Exporter(store, config.telemetry, installation)
            services.append(partial(exporter.run))
        if config.webhooks:
            from sandboxd.control.observe.webhooks import Endpoint

            services += [partial(Endpoint(store, config, name).run) for name in config.webhooks]
        if store.shared:
            await plane.replica.announce()
            stack.push_async_callback(store.write, sign_off, plane.replica.id)
            services.append(partial(plane.replica.beat))
        for part in (plane.runtime, plane.runtimes.hosts, plane.workspaces, plane.gateway):
            stack.push_async_callback(part.close)
        await asyncio.to_thread(bundle.packed, sys.implementation.cache_tag)
        stack.push_async_callback(spares.remove_own, plane.trees, plane.runtime, plane.replica)
        stack.push_async_callback(plane.keepers.close)
        running = TaskSet()
        stack.push_async_callback(running.close)
        for service in services:
            running.start(_keep_running(service))
        yield plane


async def _keep_running(service: Service) -> None:
    while True:
        try:
            return await service()
        except Exception as error:
            expected = isinstance(error, Problem)  # Such as a store that is down.
            logger.error("%s failed, and starts again: %s", service.func.__name__, error, exc_info=not expected)
            await asyncio.sleep(1)
