"""The store itself, on SQLite and on a real PostgreSQL."""

import asyncio
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, text
from sqlalchemy.exc import OperationalError

from sandboxd.errors import Conflict, Invalid, NotFound, TooLarge
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees.thread import Event
from sandboxd.store import events, hub, migrate, outbox, sandboxes, settings
from sandboxd.store.backends.postgres import PostgresStore
from sandboxd.store.backends.sqlite import SqliteStore
from sandboxd.store.tables import all_tables
from sandboxd.store.tables.search import is_declared
from sandboxd.store.work import blobs
from tests.support.events import whole


@pytest.fixture(params=["sqlite", "postgres"])
def make_store(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path / "store.db")
    url = request.getfixturevalue("postgres_url")
    return lambda: PostgresStore(url)


@pytest.fixture
async def store(make_store):
    store = make_store()
    await store.open()
    yield store
    await store.close()


def bump(tx):
    settings.setdefault(tx, settings.SYSTEM, "installation", "x")
    settings.lock_installation(tx)
    settings.put(tx, "test", "count", (settings.get(tx, "test", "count") or 0) + 1)
    tx.publish("counted")


async def test_the_migrations_give_the_declared_schema(store):
    def differences(tx):
        return compare_metadata(
            MigrationContext.configure(tx.connection, opts={"include_name": is_declared}), all_tables()
        )

    def rebuild(tx):
        all_tables().drop_all(tx.connection)
        stamped = tx.execute(text("DELETE FROM alembic_version RETURNING version_num")).scalar_one()
        migrate.upgrade(tx.connection)
        assert MigrationContext.configure(tx.connection).get_current_revision() == stamped

    assert await store.read(differences) == []
    await store.write(rebuild)
    assert await store.read(differences) == []


async def test_a_database_from_a_newer_release_is_refused(store, make_store):
    await store.write(lambda tx: tx.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(Invalid, match="newer sandboxd"):
        await make_store().open()


async def test_a_refused_change_leaves_nothing_and_harms_none_beside_it(store):
    def refused(tx):
        bump(tx)
        tx.publish("refused")
        raise Conflict("no", "no")

    with store.hub.watch("refused") as silent, store.hub.watch("counted") as told:
        changes = [store.write(refused if number % 3 == 0 else bump) for number in range(60)]
        results = await asyncio.gather(*changes, return_exceptions=True)
        assert sum(isinstance(result, Conflict) for result in results) == 20
        assert await told.wait(5) and not await silent.wait(0)
    assert await store.read(settings.get, "test", "count") == 40


async def test_events_come_back_exactly_in_pages_of_bounded_size(store):
    texts = ["\0\u2028\n€", "\ud800", *["x" * 2**20] * 5]
    new = [Event("th-1", seq, 1.0, 1, whole("output", text=text)) for seq, text in enumerate(texts, 1)]
    await store.write(events.append, new)
    assert [line.seq for line in await store.read(events.lines, "th-1", 0)] == [1, 2, 3, 4]
    assert [line.seq for line in await store.read(events.lines_before, "th-1", 3, 10)] == [1, 2]
    assert await store.read(events.written, "th-1", 1, 0) == "".join(texts)


async def test_an_outbox_row_goes_to_one_taker_until_its_lease_ends(store):
    store.routes["asked"] = ["hook"]
    await store.write(events.append, [Event("th-1", seq, 1.0, 1, whole("asked")) for seq in range(1, 21)])
    taken = await asyncio.gather(*(store.write(outbox.lease, "hook", 5, 60) for _ in range(8)))
    assert sorted(row.seq for rows in taken for row in rows) == list(range(1, 21))


async def test_a_blob_is_bounded_and_has_one_keeper(store):
    writer = blobs.Writer(store, "user-1", 3 * 2**20)
    for part in (b"a" * 2**20, b"b", b"c" * 2**20):
        await writer.write(part)
    blob_id = await writer.finish()
    with pytest.raises(NotFound):
        await store.write(blobs.keep, blob_id, "user-2")
    await store.write(blobs.keep, blob_id, "user-1")
    await store.write(blobs.remove_expired, 1e12)
    assert b"".join([part async for part in blobs.read(store, blob_id)]) == b"a" * 2**20 + b"b" + b"c" * 2**20
    with pytest.raises(TooLarge):
        await blobs.Writer(store, "user-1", 1).write(b"ab")


async def test_a_commit_whose_answer_was_lost_is_not_repeated_and_wakes_other_replicas(postgres_url):
    first, second = PostgresStore(postgres_url), PostgresStore(postgres_url)
    await asyncio.gather(first.open(), second.open())
    lost = []

    @event.listens_for(first.engine, "commit")
    def lose_the_answer(connection):
        if not lost:
            lost.append(connection.connection.commit())
            raise OperationalError("COMMIT", None, ConnectionError())

    with second.hub.watch("counted") as watch:
        await first.write(bump)
        assert await watch.wait(10)
    assert lost and await second.read(settings.get, "test", "count") == 1
    await asyncio.gather(first.close(), second.close())


async def test_a_replica_that_goes_silent_loses_its_locks_and_its_change_happens_once(postgres_url, monkeypatch):
    monkeypatch.setattr("sandboxd.store.backends.postgres.ABANDONED_SECONDS", 2)
    silent, other = PostgresStore(postgres_url), PostgresStore(postgres_url)
    await asyncio.gather(silent.open(), other.open())
    locked, back = threading.Event(), threading.Event()

    def bump_and_freeze(tx):
        bump(tx)
        locked.set()
        back.wait(60)

    frozen = asyncio.ensure_future(silent.write(bump_and_freeze))
    await asyncio.to_thread(locked.wait)
    try:
        await asyncio.wait_for(other.write(bump), 30)
    finally:
        back.set()
    await frozen
    assert await other.read(settings.get, "test", "count") == 2
    await asyncio.gather(silent.close(), other.close())


async def test_sqlite_waits_for_the_disk_unless_told_that_it_need_not(tmp_path):
    def level(tx):
        return tx.execute(text("PRAGMA synchronous")).scalar_one()

    store = SqliteStore(tmp_path / "store.db")
    await store.open()
    assert [await write(level) for write in [store.write_unsynced, store.write] * 2] == [1, 2, 1, 2]
    await store.close()


async def test_claiming_a_spare_as_it_is_wakes_the_refill(store):
    def claim(tx):
        with sandboxes.changing(tx, "sb-spare") as spare:
            sandbox_states.claim(spare, "user", as_it_is=True)
        return tx.topics

    await store.write(sandboxes.add, Sandbox("sb-spare", 1.0, state="ready", spare_key="key"))
    assert hub.SANDBOXES in await store.write(claim)
