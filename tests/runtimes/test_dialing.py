"""Dialling out, with the real loader and runner: TLS, proxies, redials and refusals."""

import asyncio
import base64
import signal
import socket

import pytest

from sandboxd.errors import Unavailable
from sandboxd.link import loader
from sandboxd.runtimes.host import HostRuntime
from tests.runtimes.relay import relay
from tests.runtimes.sites import host
from tests.runtimes.sites.base import until, up
from tests.support import dialin
from tests.support.certificates import write_certificates


async def hello(site, id):
    link = await site.runtime.connect(id)
    link.serve({}, {})
    return await link.call("hello", {})


async def says(site, id, words):
    while words not in (line := (await site.machines[id].stderr.readline()).decode()):
        assert line


@pytest.fixture
async def secure(tmp_path):
    write_certificates(tmp_path)
    async with host.site(ssl_certfile=tmp_path / "cert.pem", ssl_keyfile=tmp_path / "key.pem") as site:
        yield site


async def test_an_unknown_authority_is_not_believed(secure):
    await secure.start("a")
    await says(secure, "a", "CERTIFICATE_VERIFY_FAILED")
    assert await secure.runtime.list() == {}


async def test_a_companys_authority_and_proxy_are_used(secure, tmp_path):
    heads, port = [], int(secure.url.rpartition(":")[2])

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        await relay((reader, writer), await asyncio.open_connection("127.0.0.1", port))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"http://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        secure.options = {"ca": str(tmp_path / "ca.pem"), "proxy": address}
        await secure.start("a")
        assert await hello(secure, "a")
        await secure.destroy("a")
    assert len(heads) == 2  # the bundle, then the link
    assert all(head.startswith(b"CONNECT 127.0.0.1:%d " % port) for head in heads)
    assert all(base64.b64encode(b"me:p@ss") in head for head in heads)


async def test_a_sandbox_waits_for_a_server_that_comes_late_or_comes_back():
    async with host.site() as site:
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            site.url, boots = f"http://127.0.0.1:{port}", []
            await site.start("a")
            await says(site, "a", "trying again")
        for _ in range(2):
            async with dialin.listening(lambda: site.runtime.dialins, port=port):
                boots.append((await hello(site, "a"))["boot"])
        assert boots[0] == boots[1]


async def test_a_runner_of_another_protocol_is_replaced(monkeypatch):
    async with host.site() as site:
        await site.start("a")
        old = await hello(site, "a")
        (mark := site.root("a") / "bundle" / "old").touch()
        with monkeypatch.context() as upgraded:
            upgraded.setattr(loader, "PROTOCOL", loader.PROTOCOL + 1)
            await site.runtime.dialins.hang_up("a")

            async def replaced():
                return not mark.exists()

            await until(replaced)
        assert (await hello(site, "a"))["boot"] != old["boot"]


async def test_a_machine_whose_credential_is_refused_ends_and_keeps_its_state(monkeypatch):
    async with host.site() as site:
        await site.start("a")
        await hello(site, "a")
        monkeypatch.setattr(dialin, "credential", lambda id: "another")
        await site.runtime.dialins.hang_up("a")
        await says(site, "a", "no longer accepts")
        assert await site.machines["a"].wait() == 1
        assert (site.root("a") / "spool").exists()
        await site.start("b")
        await says(site, "b", "does not know this sandbox")


async def test_a_removed_machine_deletes_its_state_and_none_of_the_users():
    async with host.site() as site:
        (mine := site.folder / site.workspace / "mine").touch()
        await site.start("a")
        await hello(site, "a")
        await site.runtime.remove("a")
        assert await site.machines["a"].wait() == 0
        assert mine.exists() and not site.root("a").exists()


async def test_a_machine_that_is_told_to_end_as_it_restarts_does_end():
    async with host.site() as site:
        for milliseconds in range(8):
            await up(site, id := f"m{milliseconds}")
            await site.runtime.sleep(id)
            await asyncio.sleep(milliseconds / 1000)
            site.machines[id].terminate()
            assert await asyncio.wait_for(site.machines[id].wait(), 30) in (0, -signal.SIGTERM)


async def test_an_offline_machine_names_the_fix():
    with pytest.raises(Unavailable, match="run `sandboxd host`"):
        await HostRuntime(patience=0.01).connect("a")
