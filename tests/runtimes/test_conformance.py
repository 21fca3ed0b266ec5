"""What every runtime must do, with the real runner inside."""

import asyncio
import hashlib
import importlib
import random

import pytest
import pytest_asyncio
from aiohttp import web

from sandboxd import __version__
from sandboxd.errors import Unavailable
from sandboxd.link import bundle, remote
from sandboxd.link.pumps import attach
from sandboxd.link.session import LinkClosed
from tests.runtimes.sites.base import new_id, until

pytestmark = pytest.mark.asyncio(loop_scope="module")
fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

KUBERNETES = pytest.param("kubernetes", marks=pytest.mark.cluster)
ENGINES = [pytest.param(name, marks=pytest.mark.engines) for name in ("gvisor", "podman")]
everywhere = pytest.mark.parametrize("site", ["docker", KUBERNETES, *ENGINES, "host"], indirect=True)
in_containers = pytest.mark.parametrize("site", ["docker", KUBERNETES, *ENGINES], indirect=True)


@fixture
async def site(request):
    if request.param == "docker":
        request.getfixturevalue("sandbox_image")
    async with importlib.import_module(f"tests.runtimes.sites.{request.param}").site() as site:
        site.clones = request.param == "docker"
        yield site


class Sandbox:
    def __init__(self, site):
        self.site, self.id = site, new_id()

    async def start(self):
        await self.site.start(self.id)
        return await self.connect()

    async def connect(self):
        async def answer(request):
            return web.Response(text=f"tunnelled {request.path}")

        self.link = await self.site.runtime.connect(self.id)
        self.link.serve({}, {"tunnel": lambda params, stream: attach(stream, web.Server(answer))})
        self.hello = await self.link.call("hello", {"sandbox_id": self.id})
        return self

    async def run(self, script):
        return await self.link.call("exec", {"argv": ["sh", "-c", script]})

    async def sh(self, script):
        result = await self.run(script)
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()

    async def becomes(self, state, has_volume):
        async def reached():
            seen = await self.site.runtime.observe(self.id)
            return (seen.state, seen.has_volume) == (state, has_volume)

        await until(reached)


@fixture
async def shared(site):
    return await Sandbox(site).start()


@everywhere
async def test_a_sandbox_runs_this_servers_runner_and_cli(site, shared):
    assert shared.hello["version"] == bundle.version()
    assert await shared.sh("pwd; sandboxd --version") == f"{site.workspace}\nsandboxd {__version__}"
    assert (await site.runtime.observe(shared.id)).state == "running"
    assert (await site.runtime.list())[shared.id].has_volume
    assert await site.runtime.check(site.image)
    assert all(value >= 0 for value in (await site.runtime.stats(shared.id)).values())
    for busy in (True, False):
        await site.runtime.mark_busy(shared.id, busy)


@everywhere
async def test_no_process_inherits_the_links_credential(shared):
    assert "SANDBOXD_CREDENTIAL" not in await shared.sh("env")


@everywhere
async def test_an_unknown_sandbox_is_missing_and_can_be_removed(site):
    id = new_id()
    await site.runtime.sleep(id)
    await site.runtime.remove(id)
    seen = await site.runtime.observe(id)
    assert (seen.state, seen.has_volume) == ("missing", False)
    assert id not in await site.runtime.list()


@everywhere
async def test_starting_again_changes_nothing(site, shared):
    await asyncio.gather(site.start(shared.id), site.start(shared.id))
    assert (await shared.link.call("hello", {}))["boot"] == shared.hello["boot"]


@everywhere
async def test_50_mib_cross_both_ways_unchanged(shared):
    block, back = random.Random(0).randbytes(2**20), hashlib.md5()

    async def blocks():
        for _ in range(50):
            yield block

    async def take(data):
        back.update(data)

    assert await remote.run(shared.link, ["cat"], stdin=blocks(), on_stdout=take) == 0
    assert back.digest() == hashlib.md5(block * 50).digest()


@everywhere
async def test_a_process_reaches_the_control_plane_through_the_link(shared):
    assert await shared.sh('curl -sS "$SANDBOXD_URL/here"') == "tunnelled /here"


@everywhere
async def test_a_new_link_in_the_middle_of_a_flood_reaches_the_same_runner(shared):
    boot = shared.hello["boot"]

    async def zeros():
        while True:
            yield bytes(100_000)

    for _ in range(3):
        flowing = asyncio.Event()

        async def take(data, flowing=flowing):
            flowing.set()

        flood = asyncio.create_task(remote.run(shared.link, ["cat"], stdin=zeros(), on_stdout=take))
        await flowing.wait()
        await shared.connect()
        with pytest.raises(LinkClosed):
            await flood
        assert shared.hello["boot"] == boot
        assert await shared.sh("echo whole") == "whole"


@everywhere
async def test_a_sandbox_outlives_its_control_plane(site, shared):
    boot = shared.hello["boot"]
    await site.restart()
    await shared.link.wait_closed()
    await shared.connect()
    assert shared.hello["boot"] == boot
    assert (await site.runtime.list())[shared.id].state == "running"


@everywhere
async def test_another_installation_neither_sees_nor_touches_it(site, shared):
    other = site.make(new_id())
    try:
        assert await other.list() == {}
        assert (await other.observe(shared.id)).state == "missing"
        await other.sleep(shared.id)
        await other.remove(shared.id)
    finally:
        await other.close()
    assert await shared.sh("echo alive") == "alive"


@everywhere
async def test_sleep_and_loss_keep_the_volume_and_removal_does_not(site):
    box = await Sandbox(site).start()
    first = box.hello
    await box.sh(f"echo kept > {box.id}")

    await site.runtime.sleep(box.id)
    await box.link.wait_closed()
    await box.becomes("missing", has_volume=True)
    assert (await site.runtime.list())[box.id].has_volume
    second = (await box.start()).hello

    await site.destroy(box.id)
    await box.link.wait_closed()
    await box.becomes("missing", has_volume=site.isolated)  # a machine that is gone cannot be asked
    third = (await box.start()).hello

    assert await box.sh(f"cat {box.id}") == "kept"
    assert len({first["boot"], second["boot"], third["boot"]}) == 3
    assert first["spool"] == second["spool"] == third["spool"]

    other = await Sandbox(site).start()
    await site.runtime.sleep(other.id)
    await site.runtime.remove(box.id)
    await box.link.wait_closed()
    await box.becomes("missing", has_volume=False)
    assert box.id not in await site.runtime.list()
    assert (await site.runtime.list())[other.id].has_volume


@in_containers
async def test_a_frozen_volume_is_cloned_and_goes_after_its_last_clone(site):
    builder, clone, environment, runtime = await Sandbox(site).start(), Sandbox(site), f"en-{new_id()}", site.runtime
    await builder.sh("git init -q; mkdir lib; echo frozen | tee lib/a ~/b /sandbox/homes/private")
    clones = await runtime.freeze(builder.id, environment)
    assert clones or not site.clones
    if clones:
        await builder.sh("echo later > lib/a")
        await site.start(clone.id, environment)
        await clone.connect()
        assert await clone.sh("mv lib moved; echo own >> ~/b; cat moved/a; find /sandbox/homes -type f") == "frozen"
        await runtime.sleep(clone.id)
        assert not await runtime.remove_environment(environment) and await runtime.environments() == {environment}
        assert await (await clone.start()).sh("cat moved/a ~/b") == "frozen\nfrozen\nown"
        await runtime.remove(clone.id)
    await runtime.remove(builder.id)
    assert await runtime.remove_environment(environment) and not await runtime.environments()
    if clones:
        with pytest.raises(Unavailable) as caught:
            await site.start(clone.id, environment)
        assert caught.value.code == "environment_lost"
        await runtime.remove(clone.id)


@in_containers
async def test_connecting_to_nothing_says_so(site):
    with pytest.raises(Unavailable) as caught:
        await site.runtime.connect(new_id())
    assert caught.value.code == "sandbox_lost"


@in_containers
async def test_a_container_has_no_privilege_and_one_place_to_write(site, shared):
    status = dict(line.split(":\t") for line in (await shared.sh("cat /proc/self/status")).splitlines())
    assert status["Uid"].split() == ["1000"] * 4
    assert int(status["CapBnd"], 16) == 0
    assert (
        await shared.sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'") == "1"
    )  # no_new_privs
    assert status["Seccomp"] == "2" if site.on_linux else "gVisor" in await shared.sh("dmesg")
    assert (await shared.sh("awk '$2 == \"/\" { print $4 }' /proc/mounts")).startswith("ro,")
    devices = "import os, sys; print(len({os.stat(path).st_dev for path in sys.argv[1:]}))"
    tmp = "/tmp" if site.on_linux else "/var/tmp"  # The gVisor of 2022 covers /tmp with memory.
    assert await shared.sh(f'python3 -c "{devices}" /workspace {tmp} "$HOME" /sandbox/bundle') == "1"
    assert await shared.sh("cp /bin/true /tmp/mine && /tmp/mine && find /workspace/ -mindepth 1") == ""


@in_containers
async def test_a_careless_command_does_not_end_the_runner(site, shared):
    await shared.run("pkill -9 python; kill 1; kill -INT 1; kill -HUP 1; echo x >/proc/1/fd/1")
    if site.on_linux:
        await shared.run("kill -9 1")
    assert (await shared.link.call("hello", {}))["boot"] == shared.hello["boot"]
