"""The store's interface: plain functions of a transaction, run off the event loop."""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, CursorResult, Engine, Executable, Table
from sqlalchemy.dialects import postgresql, sqlite

from sandboxd.store.hub import Hub

P = ParamSpec("P")
T = TypeVar("T")
Params = Mapping[str, object] | Sequence[Mapping[str, object]] | None


class Tx:
    """One transaction. Its topics are published once it has committed, and never otherwise."""

    def __init__(self, connection: Connection, routes: Mapping[str, Sequence[str]]) -> None:
        self.connection = connection
        self.routes = routes
        self.topics: set[str] = set()
        self.afterwards: list[Callable[[], None]] = []
        """Run on the event loop after the commit, unless the caller has gone: for metrics and logs only."""

    def execute(self, statement: Executable, params: Params = None) -> CursorResult[Any]:
        return self.connection.execute(statement, params)

    def rows(self, statement: Executable, params: Params = None) -> list[dict[str, Any]]:
        """Run a query and return its rows as dicts.

        It is for wide rows that become keyword arguments, which Python matches far faster under interned names.
        """
        result = self.execute(statement, params)
        names = _interned(tuple(result.keys()))
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def upsert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return (sqlite if self.connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]

    def publish(self, *topics: str) -> None:
        self.topics.update(topics)


@cache
def _interned(names: tuple[str, ...]) -> list[str]:
    return [sys.intern(str(name)) for name in names]


class Store(ABC):
    shared: bool
    """Whether other replicas may use it too."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.hub = Hub()
        self.routes: dict[str, list[str]] = {}
        """For each event type, the outbox consumers that get a row for it."""
        self._readers = ThreadPoolExecutor(4, "store-read")

    async def read(self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one snapshot of what is committed."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._readers, self._read, lambda tx: query(tx, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change`, and return once it is durable. It may be run again, so it touches nothing but the store."""
        return await self._change(lambda tx: change(tx, *args, **kwargs), sync=True)

    async def write_unsynced(self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `write`, for what may be lost if this process's machine loses power. It may not wait for the disk."""
        return await self._change(lambda tx: change(tx, *args, **kwargs), sync=False)

    async def _change(self, change: Callable[[Tx], T], *, sync: bool) -> T:
        result, afterwards = await self._write(lambda tx: (change(tx), tx.afterwards), sync)
        for callback in afterwards:
            callback()
        return result

    async def require_room(self, size: int) -> None:  # noqa: B027
        """Refuse a large write that would leave no room for small ones, if the store can tell."""

    async def check_room(self) -> None:  # noqa: B027
        """Raise `NoRoom` if the store's disk is full."""

    async def shrink(self) -> None:  # noqa: B027
        """Give the room of what was removed back to the disk, if the database does not see to that itself."""

    @abstractmethod
    def _read(self, query: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    async def _write(self, change: Callable[[Tx], T], sync: bool) -> T: ...

    @abstractmethod
    async def open(self) -> None:
        """Bring the schema up to date, and start."""

    async def close(self) -> None:
        await asyncio.to_thread(self._readers.shutdown)
        self.engine.dispose()
