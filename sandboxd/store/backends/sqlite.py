"""SQLite: one writer thread, which commits together all the changes that are waiting."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, create_engine, event

from sandboxd.errors import Unavailable
from sandboxd.store.backends.disk_space import Room
from sandboxd.store.base import Store, T, Tx
from sandboxd.store.migrate import migrate

_GROUP = 32
_PAGES_FREED_AT_ONCE = 256
_PAGES_LEFT_FREE = 256
_Outcome = tuple[Any, Exception | None]


class _Job(NamedTuple):
    change: Callable[[Tx], Any]
    result: asyncio.Future[Any]
    sync: bool


class SqliteStore(Store):
    shared = False

    def __init__(self, path: Path) -> None:
        # The driver's own transaction handling knows no savepoints, so this class issues BEGIN itself.
        super().__init__(create_engine(URL.create("sqlite", database=str(path)), isolation_level="AUTOCOMMIT"))
        event.listen(self.engine, "connect", _configure)
        self._path, self._room = path, Room(path.parent)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._reader = threading.local()
        self._connections: list[Connection] = []

    async def open(self) -> None:
        if self._room.free < 2**20:
            self._room.spend_reserve()
        self._path.touch(0o600)
        with self.engine.connect() as connection:
            self._compact(connection)
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrate(connection)
            connection.exec_driver_sql("COMMIT")
        loop = asyncio.get_running_loop()
        self._writer = threading.Thread(target=self._write_groups, args=(loop,), name="store-write", daemon=True)
        self._writer.start()

    def _compact(self, connection: Connection) -> None:
        """Vacuum a mostly empty file that was made without `auto_vacuum`, which also turns that on."""
        mode, page, pages, unused = (
            connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
            for name in ("auto_vacuum", "page_size", "page_count", "freelist_count")
        )
        if not mode and unused > pages // 2 and 3 * (pages - unused) * page < self._room.free:
            connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    async def require_room(self, size: int) -> None:
        if not self._room.fits(size):
            await self.shrink()
            self._room.require(size)

    async def shrink(self) -> None:
        if await self.read(_unused_pages) > _PAGES_LEFT_FREE:
            while await self.write(_free_some_pages):
                pass
            await asyncio.to_thread(self._checkpoint)
        await asyncio.to_thread(self._room.hold_reserve)

    def _checkpoint(self) -> None:
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path, timeout=0.2)) as connection:
            connection.execute(f"PRAGMA wal_checkpoint({'PASSIVE' if self._room.fits(2**26) else 'TRUNCATE'})")

    async def close(self) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._writer.join)
        await asyncio.to_thread(self._readers.shutdown)
        for connection in self._connections:
            connection.close()
        await super().close()

    def _connect(self) -> tuple[Connection, sqlite3.Connection]:
        connection = self.engine.connect()
        self._connections.append(connection)
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        return connection, driver

    def _read(self, query: Callable[[Tx], T]) -> T:
        if not hasattr(self._reader, "pair"):
            self._reader.pair = self._connect()
        connection, driver = self._reader.pair
        driver.execute("BEGIN")
        try:
            return query(Tx(connection, self.routes))
        finally:
            driver.rollback()

    async def _write(self, change: Callable[[Tx], T], sync: bool) -> T:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(change, result, sync))
        return await result

    def _write_groups(self, loop: asyncio.AbstractEventLoop) -> None:
        connection, driver = self._connect()
        while True:
            group = [self._jobs.get()]
            while len(group) < _GROUP and not self._jobs.empty():
                group.append(self._jobs.get())
            jobs = [job for job in group if job]
            loop.call_soon_threadsafe(self._finish, jobs, *self._commit(connection, driver, jobs))
            if None in group:
                return

    def _commit(
        self, connection: Connection, driver: sqlite3.Connection, jobs: list[_Job]
    ) -> tuple[list[_Outcome], set[str]]:
        topics: set[str] = set()
        try:
            driver.execute(f"PRAGMA synchronous={'FULL' if any(job.sync for job in jobs) else 'NORMAL'}")
            driver.execute("BEGIN IMMEDIATE")
            outcomes = [self._apply(connection, driver, job.change, topics) for job in jobs]
            driver.execute("COMMIT")
        except sqlite3.Error as error:
            driver.rollback()
            if self._room.free < 2**20 and self._room.spend_reserve():
                return self._commit(connection, driver, jobs)
            return [(None, Unavailable("store", f"cannot write to {self._path}: {error}"))] * len(jobs), set()
        return outcomes, topics

    def _apply(
        self, connection: Connection, driver: sqlite3.Connection, change: Callable[[Tx], Any], topics: set[str]
    ) -> _Outcome:
        tx = Tx(connection, self.routes)
        driver.execute("SAVEPOINT change")
        try:
            result = change(tx)
        except Exception as error:
            # A full disk or an I/O error fails the group, and SQLite may have rolled it back already.
            if isinstance(cause := getattr(error, "orig", None), sqlite3.OperationalError):
                raise cause from error
            driver.execute("ROLLBACK TO change")
            return None, error
        finally:
            if driver.in_transaction:
                driver.execute("RELEASE change")
        topics |= tx.topics
        return result, None

    def _finish(self, jobs: list[_Job], outcomes: list[_Outcome], topics: set[str]) -> None:
        self.hub.publish(topics)
        for (_, future, _), (result, error) in zip(jobs, outcomes, strict=True):
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)


def _unused_pages(tx: Tx) -> int:
    """Count the free pages, or return 0 for a file that cannot give them back."""
    shrinks = tx.connection.exec_driver_sql("PRAGMA auto_vacuum").scalar_one()
    return int(shrinks and tx.connection.exec_driver_sql("PRAGMA freelist_count").scalar_one())


def _free_some_pages(tx: Tx) -> int:
    driver = tx.connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    for _ in range(min(_unused_pages(tx), _PAGES_FREED_AT_ONCE)):  # The driver runs only a statement's first step.
        driver.execute("PRAGMA incremental_vacuum(1)").close()
    return _unused_pages(tx)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    if not connection.execute("PRAGMA page_count").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    # Some builds overwrite what is deleted, and removing a blob would then need as much room as the blob.
    connection.execute("PRAGMA secure_delete=FAST")
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "busy_timeout=30000", "journal_size_limit=67108864"):
        connection.execute(f"PRAGMA {pragma}")
