"""Every replica's way to the database stalls for longer than a lease, and none of them takes another for dead."""

import asyncio
import threading
import time
from contextlib import closing, suppress

import psycopg
import pytest

from sandboxd.rules.sandboxes.liveness import BEAT_SECONDS, LEASE_SECONDS
from sandboxd.scripted import Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD


class StallingProxy:
    """A port in front of PostgreSQL's. While stalled, its connections stay open and carry nothing."""

    def __init__(self, port):
        self._target, self._flowing = port, asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def stall(self):
        self._loop.call_soon_threadsafe(self._flowing.clear)

    def resume(self):
        self._loop.call_soon_threadsafe(self._flowing.set)

    def close(self):
        self.resume()
        self._loop.call_soon_threadsafe(self._server.close)

    async def _carry(self, near_reader, near):
        with closing(near), suppress(OSError):
            far_reader, far = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(self._copy(near_reader, far), self._copy(far_reader, near))

    async def _copy(self, reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()


@pytest.fixture
def proxies(postgres):
    with closing(StallingProxy(postgres.port)) as first, closing(StallingProxy(postgres.port)) as second:
        yield first, second


def test_nothing_changes_hands_and_a_call_is_charged_once(proxies, start_server, postgres, postgres_url, model):
    def keepers():
        with psycopg.connect(postgres_url) as connection:
            return connection.execute("SELECT id, owner, epoch FROM sandboxes ORDER BY id").fetchall()

    def start_replica(proxy):
        url = postgres_url.replace(f":{postgres.port}/", f":{proxy.port}/")
        config = {"upstreams": upstreams(model), "sandbox": NOTHING_AHEAD}
        return start_server(config, {**KEY_ENV, "SANDBOXD_DATABASE_URL": url})

    # The replica that comes back last keeps the call, so that the other is the first to find it silent.
    late = start_replica(proxies[1])
    agent = late.spawn(script(Say("A whole reply.", stall="database")), provider="pi")
    model.wait_stalled("database")
    early = start_replica(proxies[0])
    early.run("true")
    before = keepers()

    for proxy in proxies:
        proxy.stall()
    time.sleep(1.5 * LEASE_SECONDS)
    for proxy in proxies:
        proxy.resume()
        time.sleep(1.5 * BEAT_SECONDS)  # Long enough to beat and to plan while the other is still silent.

    model.release("database")
    assert (early.wait(agent)["status"], early.output(agent)["text"]) == ("completed", "A whole reply.")
    assert keepers() == before
    assert len(model.requests) == 1
    assert [call["estimated"] for call in early.events(agent, "model.call")] == [False]
