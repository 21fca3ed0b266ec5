"""SQLite: one writer thread, which commits together all the changes that are waiting."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event

from sandboxd.errors import Unavailable
from sandboxd.store.base import Store, T, Tx
from sandboxd.store.migrate import migrate

_GROUP = 32
_Job = tuple[Callable[[Tx], Any], asyncio.Future[Any]]
_Outcome = tuple[Any, Exception | None]


class SqliteStore(Store):
    shared = False

    def __init__(self, path: Path) -> None:
        # The driver's own transaction handling knows no savepoints, so this class issues BEGIN itself.
        super().__init__(create_engine(URL.create("sqlite", database=str(path)), isolation_level="AUTOCOMMIT"))
        event.listen(self.engine, "connect", _configure)
        self._path = path
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._reader = threading.local()
        self._connections: list[Connection] = []

    async def open(self) -> None:
        self._path.touch(0o600)
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrate(connection)
            connection.exec_driver_sql("COMMIT")
        loop = asyncio.get_running_loop()
        self._writer = threading.Thread(target=self._write_groups, args=(loop,), name="store-write", daemon=True)
        self._writer.start()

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

    async def _write(self, change: Callable[[Tx], T]) -> T:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((change, result))
        return await result

    def _write_groups(self, loop: asyncio.AbstractEventLoop) -> None:
        connection, driver = self._connect()
        while True:
            group = [self._jobs.get()]
            while len(group) < _GROUP and not self._jobs.empty():
                group.append(self._jobs.get())
            jobs = [job for job in group if job]
            topics: set[str] = set()
            try:
                driver.execute("BEGIN IMMEDIATE")
                outcomes = [self._apply(connection, driver, change, topics) for change, _ in jobs]
                driver.execute("COMMIT")
            except sqlite3.Error as error:
                driver.rollback()
                outcomes = [(None, Unavailable("store", f"cannot write to {self._path}: {error}"))] * len(jobs)
            loop.call_soon_threadsafe(self._finish, jobs, outcomes, topics)
            if None in group:
                return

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
        for (_, future), (result, error) in zip(jobs, outcomes, strict=True):
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "busy_timeout=30000", "journal_size_limit=67108864"):
        connection.execute(f"PRAGMA {pragma}")
