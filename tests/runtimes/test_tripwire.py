"""The check of each pod's network, with no cluster. `tests/cluster` has it with real pods."""

import asyncio

import pytest

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.runner.isolation import reaches
from sandboxd.runtimes.kubernetes import probe, tripwire
from tests.runtimes.sites import docker
from tests.runtimes.sites.base import failure, new_id, up
from tests.support.links import link_pair


class Pod:
    """A runner's end of a link, which can reach this machine's loopback while it is `open`."""

    def __init__(self):
        self.open, self.tries = True, 0

    async def link(self):
        async def attempt(params):
            self.tries += 1
            return await reaches(params) if self.open else False

        near, far = await link_pair()
        near.serve({}, {})
        far.serve({"reaches": attempt}, {})
        return near


@pytest.fixture
async def wire(monkeypatch):
    monkeypatch.setattr(tripwire, "WATCH_SECONDS", 0.01)
    wire = tripwire.Tripwire(KubernetesConfig(control_url="http://127.0.0.1:7420"))
    yield wire
    await wire.close()


async def test_a_pod_with_a_network_is_refused_unless_that_is_allowed(wire, monkeypatch):
    monkeypatch.setattr(probe, "SETTLING_SECONDS", 0)
    link = await Pod().link()
    error = await failure(wire.require_isolation("a", link))
    assert error.code == "network_policy" and "network=open" in error.message
    await tripwire.Tripwire(KubernetesConfig(network="open")).require_isolation("a", link)
    link.close()


async def test_a_new_pod_waits_for_its_policy_and_one_that_loses_it_does_not(wire, monkeypatch):
    monkeypatch.setattr(probe, "SETTLING_SECONDS", 600)
    pod = Pod()
    link = await pod.link()
    guarding = asyncio.create_task(wire.require_isolation("a", link))
    while pod.tries < 2:
        await asyncio.sleep(0.02)
    assert not guarding.done()
    pod.open = False
    await guarding

    pod.open = True
    await link.wait_closed()
    link = await pod.link()
    assert (await failure(wire.require_isolation("a", link))).code == "network_policy"
    link.close()


async def test_a_real_runner_with_no_network_passes(wire, sandbox_image):
    async with docker.site() as site:
        link = await up(site, id := new_id())
        await wire.require_isolation(id, link)
        assert await link.call("reaches", {"host": "127.0.0.1", "port": 1, "word": "w"}) is False
        assert not link.closed


async def test_a_proxy_that_accepts_any_connection_is_not_the_listener():
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as proxy:
        assert not await reaches({"host": "127.0.0.1", "port": proxy.sockets[0].getsockname()[1], "word": "w"})
