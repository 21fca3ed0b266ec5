"""What only the Docker runtime has: finding and reaching the engine, its limits, and its errors."""

import asyncio
import contextlib
import gc
import hashlib
import json
import os
import ssl
import threading

import psutil
import pytest
from aiohttp import web

from sandboxd.errors import Unavailable
from sandboxd.runtimes import SandboxSpec
from sandboxd.runtimes.docker import endpoint
from tests.runtimes.relay import relay
from tests.runtimes.sites import docker as docker_site
from tests.runtimes.sites.base import failure, new_id, until, up
from tests.runtimes.sites.docker import DockerSite, docker
from tests.support.certificates import write_certificates


@pytest.fixture
async def site(sandbox_image):
    async with docker_site.site() as site:
        yield site


async def test_a_container_has_its_limits_and_labels_and_no_network(site):
    link = await up(site, id := new_id())
    [found] = json.loads(await docker("inspect", await site.container(id)))
    [volume] = json.loads(await docker("volume", "inspect", *(mount["Name"] for mount in found["Mounts"])))
    labels = {"sandboxd.sandbox": id, "sandboxd.installation": site.installation}
    assert volume["Labels"] == labels and labels.items() <= found["Config"]["Labels"].items()
    host = found["HostConfig"]
    assert (host["Memory"], host["PidsLimit"], host["CpuQuota"]) == (256 * 2**20, 200, 64 * host["CpuPeriod"])
    assert (host["NetworkMode"], host["LogConfig"]["Type"]) == ("none", "none")
    assert (await link.call("exec", {"argv": ["getent", "hosts", "localhost", "sandbox"]}))["exit_code"] == 0
    stats = await site.runtime.stats(id)
    assert 0 < stats["memory_bytes"] < stats["memory_limit_bytes"] == 256 * 2**20


async def test_a_stopped_container_is_seen_and_started_again(site):
    link = await up(site, id := new_id())
    await docker("kill", await site.container(id))
    await link.wait_closed()

    async def exited():
        return (await site.runtime.list())[id].state == "exited"

    await until(exited)
    assert (await failure(site.runtime.connect(id))).code == "sandbox_lost"
    assert await site.runtime.stats(id) == {}
    await up(site, id)


async def test_what_has_our_labels_is_listed_and_removed_whatever_its_name(site, sandbox_image):
    ours, id = f"--label=sandboxd.installation={site.installation}", new_id()
    labels = [ours, f"--label=sandboxd.sandbox={id}"]
    await docker("volume", "create", *labels)
    await docker("create", "--network=none", *labels, sandbox_image)
    no_sandbox = (await docker("volume", "create", ours)).strip()
    assert {id: seen.state for id, seen in (await site.runtime.list()).items()} == {id: "starting"}
    await site.runtime.remove(id)
    assert await site.runtime.list() == {}
    await docker("volume", "rm", no_sandbox)


async def test_a_start_that_was_given_up_is_still_removed(site):
    await site.runtime.check(site.image)
    starting = asyncio.create_task(site.start(id := new_id()))
    await until(site.runtime.list)
    starting.cancel()
    await site.runtime.remove(id)
    assert await site.runtime.list() == {}


async def test_an_unread_link_does_not_hang_removal(site):
    link = await up(site, id := new_id())
    stream = await link.open("process", {"argv": ["yes"]})
    await stream.read()
    await site.runtime.remove(id)
    assert await site.runtime.list() == {}


@pytest.mark.parametrize("image", ["sandboxd-absent:1", "Not An Image"])
async def test_a_missing_image_names_the_fix_and_leaves_nothing(site, image):
    error = await failure(site.runtime.check(image))
    assert error.code == "missing_image" and "docker pull" in error.message
    await failure(site.runtime.start(SandboxSpec(new_id(), image, "")))
    assert await site.runtime.list() == {}


@pytest.mark.parametrize(
    ("change", "words"), [("ENV PATH=/nowhere", "no python3"), ("RUN rm /workspace", "not a link")]
)
async def test_an_unfit_image_says_what_it_lacks(site, tmp_path, change, words):
    (tmp_path / "Dockerfile").write_text(f"FROM {site.image}\nUSER root\n{change}\n")
    site.image = f"sandboxd-unfit:{new_id()}"
    await docker("build", "-q", "--network", "none", "-t", site.image, str(tmp_path))
    try:
        error = await failure(up(site, id := new_id()))
        assert error.code == "bad_image" and words in error.message
    finally:
        await site.runtime.remove(id)
        await docker("rmi", site.image)


async def test_sandboxes_leave_no_descriptor_and_have_no_thread(site):
    async def come_and_go(id):
        link = await up(site, id)
        await site.runtime.remove(id)
        await link.wait_closed()

    async def used():
        await asyncio.gather(come_and_go(new_id()), come_and_go(new_id()))
        gc.collect()
        return psutil.Process().num_fds() + threading.active_count()

    before = await used()
    for _ in range(3):
        after = await used()
    assert after < before + 6  # six more sandboxes came and went; the pool may have grown by a worker or two


async def test_a_dead_engine_names_the_cause_and_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    runtime = DockerSite().runtime
    for error in await asyncio.gather(*map(failure, [runtime.list(), runtime.observe("a"), runtime.connect("a")])):
        assert error.code == "engine_down"
        assert f"{tmp_path}/none" in error.message and "No such file" in error.message and "start it" in error.message
    await runtime.close()


@pytest.mark.parametrize(("version", "query"), [("1.40", "stream=False"), ("1.52", "stream=False&one-shot=True")])
async def test_the_engines_own_api_version_is_spoken(stub_engine, version, query):
    asked = await stub_engine(version)
    runtime = DockerSite().runtime
    await runtime.stats("a")
    await runtime.close()
    assert asked[-1].startswith(f"/v{version}/") and asked[-1].endswith(query)


@pytest.fixture
async def stub_engine(monkeypatch):
    async with contextlib.AsyncExitStack() as stack:

        async def serve(version):
            async def answer(request):
                asked.append(request.path_qs)
                return web.json_response({"ApiVersion": version})

            asked, loop = [], asyncio.get_running_loop()
            server = await stack.enter_async_context(await loop.create_server(web.Server(answer), "127.0.0.1", 0))
            monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
            return asked

        yield serve


def write_context(folder, name, host):
    digest = hashlib.sha256(name.encode()).hexdigest()
    (meta := folder / "contexts" / "meta" / digest).mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": host}}}))
    return folder / "contexts" / "tls" / digest / "docker"


@pytest.mark.parametrize(
    ("env", "host"),
    [
        ({}, "unix:///active"),
        ({"DOCKER_CONTEXT": "other"}, "unix:///other"),
        ({"DOCKER_CONTEXT": "default"}, "unix:///var/run/docker.sock"),
        ({"DOCKER_CONTEXT": "other", "DOCKER_HOST": "engine.example.test:1"}, "tcp://engine.example.test:1"),
        ({"DOCKER_HOST": ""}, "unix:///active"),
    ],
)
def test_the_engine_is_found_in_the_clis_order(tmp_path, env, host):
    for name in ("active", "other"):
        write_context(tmp_path / ".docker", name, f"unix:///{name}")
    (tmp_path / ".docker" / "config.json").write_text('\ufeff{"currentContext": "active"}')
    assert endpoint.find({"HOME": str(tmp_path), **env}) == endpoint.Endpoint(host)


def test_an_unknown_context_is_named(tmp_path):
    with pytest.raises(Unavailable, match="no Docker context 'gone'"):
        endpoint.find({"HOME": str(tmp_path), "DOCKER_CONTEXT": "gone"})


@pytest.mark.parametrize("by", ["variables", "context"])
async def test_an_engine_behind_mutual_tls(sandbox_image, monkeypatch, tmp_path, by):
    engine = endpoint.find(os.environ).host.removeprefix("unix://")

    async def forward(*near):
        await relay(near, await asyncio.open_unix_connection(engine))

    certificates = write_certificates(tmp_path / "certificates")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
    context.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context) as server:
        host = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        env = {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates)}
        if by == "context":
            (place := write_context(tmp_path, "far", host)).parent.mkdir(parents=True)
            certificates.rename(place)
            env = {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path), "DOCKER_CONTEXT": "far"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        async with docker_site.site() as site:
            assert (await (await up(site, new_id())).call("exec", {"argv": ["echo", "far"]}))["stdout"] == "far\n"


async def test_an_engine_behind_ssh(sandbox_image, monkeypatch, tmp_path):
    """The stand-in for `ssh` runs the remote command, which is the real docker CLI, on this machine."""
    engine = endpoint.find(os.environ).host
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nuntil [ "$1" = -- ]; do shift; done; shift 2\n'
        f'DOCKER_HOST={engine} exec "$@"\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@engine.example.test:2222")
    async with docker_site.site() as site:
        assert (await (await up(site, new_id())).call("exec", {"argv": ["echo", "far"]}))["stdout"] == "far\n"
    assert "-l me -p 2222 -- engine.example.test docker system dial-stdio" in (tmp_path / "asked").read_text()
