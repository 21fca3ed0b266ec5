"""PostgreSQL: a pool of writers that lock rows, and NOTIFY to wake the other replicas."""

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from sandboxd.errors import Invalid, NoRoom, Unavailable
from sandboxd.store.base import Store, T, Tx
from sandboxd.store.migrate import migrate
from sandboxd.store.tables.housekeeping import blob_parts
from sandboxd.tasks import cancel

logger = logging.getLogger(__name__)

_CHANNEL = "sandboxd"
_MIGRATION_LOCK = 0x73626478
_WRITERS = 8
_OUTAGE_SECONDS = 45
_TOPICS_PER_NOTIFY = 150  # A payload holds less than 8,000 bytes.
# A database that vanishes must not hold a caller for ever.
_CONNECTION = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 20_000}
# Nor may a replica that vanishes hold its locks: PostgreSQL's own keepalives would notice after two hours.
ABANDONED_SECONDS = 20
_SEAL = text(
    "SELECT pg_current_xact_id_if_assigned()::text, "
    "(SELECT count(pg_notify(:channel, payload)) FROM unnest(CAST(:payloads AS text[])) AS payload)"
)


class _Undecided(Exception):
    """The server does not yet know whether a commit went through."""


def _is_disk_full(error: BaseException) -> bool:
    return isinstance(getattr(error, "orig", None), psycopg.errors.DiskFull)


def _passing(error: BaseException) -> bool:
    if _is_disk_full(error):
        return False
    cut_off = isinstance(error, DBAPIError) and error.connection_invalidated
    return cut_off or isinstance(error, OperationalError | _Undecided)


def _limit_silence(connection: psycopg.Connection[Any], _: object) -> None:
    """Have PostgreSQL end a transaction that goes silent.

    It is a statement, since poolers refuse this setting among a connection's options.
    """
    connection.execute(f"SET idle_in_transaction_session_timeout = {ABANDONED_SECONDS * 1000}")
    connection.commit()


class PostgresStore(Store):
    shared = True

    def __init__(self, url: str) -> None:
        try:
            self._url = make_url(url).set(drivername="postgresql+psycopg")
        except (ArgumentError, ValueError):
            raise Invalid("config", "the database URL must look like postgresql://USER:PASSWORD@HOST/NAME") from None
        super().__init__(create_engine(self._url, pool_size=_WRITERS + 4, connect_args=_CONNECTION))
        event.listen(self.engine, "connect", _limit_silence)
        self._writers = ThreadPoolExecutor(_WRITERS, "store-write")
        self._origin = os.urandom(4).hex()
        self._was_full = False

    async def open(self) -> None:
        def upgrade(tx: Tx) -> None:
            tx.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
            migrate(tx.connection)

        await self.write(upgrade)
        with self.hub.watch(_CHANNEL) as listening:
            self._listener = asyncio.create_task(self._listen())
            await listening.wait(_OUTAGE_SECONDS)

    async def close(self) -> None:
        await cancel(self._listener)
        await asyncio.to_thread(self._writers.shutdown)
        await super().close()

    async def check_room(self) -> None:
        """Raise `NoRoom` if the disk is still full.

        PostgreSQL does not say how much room it has, so after a refusal a write is tried until one fits.
        """

        def probe(tx: Tx) -> None:
            tx.execute(blob_parts.insert(), {"blob_id": self._origin, "number": 0, "data": os.urandom(2**16)})
            tx.execute(blob_parts.delete().where(blob_parts.c.blob_id == self._origin))

        if self._was_full:
            await self.write(probe)
            self._was_full = False

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """Run `attempt` again through a deadlock or a restart of the database."""
        retry = retry_if_exception(_passing)
        wait = wait_random_exponential(0.01, 1)
        try:
            return Retrying(retry=retry, stop=stop_after_delay(_OUTAGE_SECONDS), wait=wait, reraise=True)(attempt)
        except (DBAPIError, _Undecided) as error:
            if _is_disk_full(error):
                self._was_full = True
                raise NoRoom("disk_full", f"the disk of PostgreSQL at {self._url.host} is full; add space") from error
            if not _passing(error):
                raise
            cause = getattr(error, "orig", "a commit is in doubt")
            raise Unavailable("store", f"PostgreSQL at {self._url.host} does not answer: {cause}") from error

    def _read(self, query: Callable[[Tx], T]) -> T:
        def attempt() -> T:
            with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
                return query(Tx(connection, self.routes))

        return self._retrying(attempt)

    async def _write(self, change: Callable[[Tx], T], sync: bool) -> T:
        """Commit `change` exactly once. It always syncs, since this process outlives a crash of the database."""
        loop = asyncio.get_running_loop()
        sealed: list[tuple[str | None, T, set[str]]] = []

        def attempt() -> T:
            with self.engine.connect() as connection:
                # A connection lost during COMMIT leaves the outcome open, and a change must not happen twice.
                if sealed and sealed[-1][0]:
                    asked = text("SELECT pg_xact_status(CAST(:id AS xid8))")
                    status = connection.execute(asked, {"id": sealed[-1][0]}).scalar()
                    if status == "in progress":
                        raise _Undecided
                    if status != "committed":
                        sealed.clear()
                if not sealed:
                    tx = Tx(connection, self.routes)
                    result = change(tx)
                    params = {"channel": _CHANNEL, "payloads": self._payloads(sorted(tx.topics))}
                    sealed.append((connection.execute(_SEAL, params).scalar(), result, tx.topics))
                    connection.commit()
            _, result, topics = sealed[-1]
            loop.call_soon_threadsafe(self.hub.publish, topics)
            return result

        return await loop.run_in_executor(self._writers, self._retrying, attempt)

    def _payloads(self, topics: list[str]) -> list[str]:
        starts = range(0, len(topics), _TOPICS_PER_NOTIFY)
        return [" ".join([self._origin, *topics[start : start + _TOPICS_PER_NOTIFY]]) for start in starts]

    async def _listen(self) -> None:
        url = self._url.set(drivername="postgresql").render_as_string(hide_password=False)
        conninfo = psycopg.conninfo.make_conninfo(url, **_CONNECTION)
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    self.hub.publish_all()  # Anything may have been committed while nobody listened.
                    async for notification in connection.notifies():
                        origin, *topics = notification.payload.split()
                        if origin != self._origin:
                            self.hub.publish(topics)
            except psycopg.Error as error:
                logger.warning("lost the database's notifications: %s", error)
                await asyncio.sleep(0.5)
