"""The egress proxy. Names come from a stub, and every connection is to a loopback server of the test's own."""

import asyncio
import base64
import os
import ssl

import aiohttp
import pytest
from aiohttp import web

from sandboxd.config import Config
from sandboxd.config.egress import EgressConfig
from sandboxd.errors import Forbidden, Invalid
from sandboxd.gateway import destinations, own_networks
from sandboxd.gateway.base import EgressGrant
from sandboxd.rules import host_patterns
from tests.gateway.rig import TOKEN, certificate

SITE = "site.example.test"
LOGIN = f"Proxy-Authorization: Basic {base64.b64encode(f'thread:{TOKEN}'.encode()).decode()}\r\n"
NOT_PUBLIC = """
127.0.0.1 127.8.8.8 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.9 192.0.2.1 198.18.0.1
224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fc00::1 fd00::1 fec0::1 ff02::1 ff0e::1 2001:db8::1
::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1
2001:0:102:304::1 2600::5efe:10.0.0.1 3fff::1
"""


async def checked(answers, host=SITE, **config):
    """What the guard decides; it connects to nothing."""

    async def resolve(_):
        return answers

    return await destinations.check(EgressConfig(**config), [], resolve, EgressGrant(["public"]), host, 443)


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_an_address_that_is_not_public_is_refused(address):
    for answers, host in (([address], SITE), (["1.2.3.4", address], SITE), ([], address)):
        with pytest.raises(Forbidden, match="allow_private"):
            await checked(answers, host)


@pytest.mark.parametrize("address", ["1.2.3.4", "2600::1", "64:ff9b::102:304", "2002:102:304::1"])
async def test_a_public_address_passes(address):
    assert await checked([address]) == [address]


@pytest.mark.parametrize(
    ("host", "port", "passes"),
    [
        ("sandboxd.example.test", 443, False),
        ("alias.example.test", 443, False),
        ("1.2.3.4", 443, False),
        ("::ffff:102:304", 443, False),
        ("alias.example.test", 22, True),
        ("1.2.4.9", 80, False),
        ("2600:0:0:1::9", 80, False),
        ("2600:0:0:2::9", 80, True),
        ("wiki.corp.example.test", 443, False),
        ("1.2.5.1", 443, False),
        ("1.2.5.2", 443, True),
    ],
)
async def test_the_server_its_networks_and_listed_hosts_are_private_on_public_addresses(
    host, port, passes, monkeypatch
):
    """Only the guard's decision: it connects to nothing."""

    async def resolve(name):
        return [] if "corp" in name else ["1.2.3.4"]

    assert "127.0.0.0/8" in own_networks.attached_networks()
    monkeypatch.setattr(own_networks, "attached_networks", lambda: ["1.2.4.0/24", "2600:0:0:1::/64"])
    egress = {"private": ["*.corp.example.test", "1.2.5.0/24"], "allow_private": ["1.2.5.2"]}
    config = Config.model_validate({"server": {"public_url": "https://sandboxd.example.test/"}, "egress": egress})
    private = await own_networks.OwnNetworks(config, resolve).patterns()
    checking = destinations.check(config.egress, private, resolve, EgressGrant(["public"]), host, port)
    (result,) = await asyncio.gather(checking, return_exceptions=True)
    assert isinstance(result, list if passes else Forbidden)


@pytest.mark.parametrize(
    ("listed", "passes"),
    [
        (SITE, True),
        ("*.example.test:443", True),
        ("10.1.0.0/16", True),
        ("10.1.2.3", True),
        (f"{SITE}:80", False),
        ("10.2.0.0/16", False),
        ("public", False),
    ],
)
async def test_the_administrator_lists_private_hosts(listed, passes):
    (result,) = await asyncio.gather(checked(["10.1.2.3"], allow_private=[listed]), return_exceptions=True)
    assert result == ["10.1.2.3"] if passes else isinstance(result, Forbidden)


@pytest.mark.parametrize(
    ("pattern", "host", "matches"),
    [
        (" HTTPS://Example.Test./ ", "example.test", True),
        ("example.test", "a.example.test", False),
        ("*.example.test", "a.b.example.test", True),
        ("*.example.test", "example.test", False),
        ("*.example.test", "badexample.test", False),
        ("*.0.0.1", "10.0.0.1", False),
        ("bücher.test", "xn--bcher-kva.test", True),
        ("[2600:0::1]:443", "2600::1", True),
        ("example.test:80", "example.test", False),
        ("public", "public", False),
    ],
)
def test_patterns(pattern, host, matches):
    assert host_patterns.matches([pattern], host, 443) is matches
    assert host_patterns.normalize(host_patterns.normalize(pattern)) == host_patterns.normalize(pattern)


@pytest.mark.parametrize("pattern", ["", "*", "a b", "a.*.test", "a.test/path", "a.test:0", "a..test", "a.test;id"])
def test_a_bad_pattern_shows_the_forms(pattern):
    with pytest.raises(Invalid, match="write it like"):
        host_patterns.normalize(pattern)


def test_no_proxy(environment, monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.example.test:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, 10.0.0.0/8,<local>,,")
    names = ["corp.test", "a.corp.test", "10.1.1.1", "127.0.0.1", "xcorp.test"]
    assert [EgressConfig().proxy_for("https", name, 443) for name in names] == [
        *[None] * 4,
        "http://proxy.example.test:3128",
    ]
    assert EgressConfig().proxy_for("http", "xcorp.test", 80) is None


async def echo(request):
    if "expect" in request.headers:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    seen = {"x-seen": f"{request.method} {request.host} {request.path_qs} {'proxy-authorization' in request.headers}"}
    return web.Response(body=await request.content.read(), headers=seen)


async def ask(rig, line, login=LOGIN, more=""):
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy_port)
    rig.callback(writer.close)
    writer.write(f"{line} HTTP/1.1\r\nHost: other.example.test\r\n{login}\r\n{more}".encode())
    return (await reader.readuntil(b"\r\n\r\n")).decode(), reader, writer


@pytest.fixture
async def allowed(rig):
    rig.names[SITE] = ["127.0.0.1"]
    rig.notes.allow = ["*.example.test"]
    await rig.start(egress={"allow_private": [SITE]})


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_listed_host_is_reached_at_the_checked_address(rig, allowed, scheme, tmp_path):
    tls, ca = certificate(tmp_path)
    port = await rig.serve(echo, tls if scheme == "https" else None)
    data = os.urandom(2**20 - 1)
    for options in ({}, {"chunked": True}, {"expect100": True}):
        url, trust = f"{scheme}://{SITE}:{port}/a%2Fb?c=d", ssl.create_default_context(cafile=ca)
        async with rig.http.put(url, data=data, proxy=rig.proxy, ssl=trust, **options) as reply:
            assert await reply.read() == data
            assert reply.headers["x-seen"] == f"PUT {SITE}:{port} /a%2Fb?c=d False"


async def test_a_refusal_names_the_command_is_one_event_and_asks_no_dns(rig):
    await rig.start()
    for _ in range(2):
        head, _, _ = await ask(rig, f"CONNECT {SITE}:443")
        assert head.startswith("HTTP/1.1 403 ") and f"sandboxd project set shop --allow {SITE}\r\n" in head
    async with rig.http.get(f"http://{SITE}/", proxy=rig.proxy) as reply:
        assert reply.status == 403 and f"--allow {SITE}" in await reply.text()
    assert [(host, port) for host, port, _ in rig.notes.refusals] == [(SITE, 443), (SITE, 80)]
    assert not rig.looked_up


async def test_public_does_not_reach_loopback_and_each_request_is_checked(rig, allowed):
    rig.notes.allow = ["public"]
    rig.names["inner.example.test"] = rig.names["2130706433"] = ["127.0.0.1"]
    paths = []

    async def site(request):
        paths.append(request.path)
        return web.Response()

    port = await rig.serve(site)
    for host in ("inner.example.test", "127.0.0.1", "[::ffff:127.0.0.1]", "2130706433"):
        head, _, _ = await ask(rig, f"CONNECT {host}:{port}")
        assert head.startswith("HTTP/1.1 403 ")
    second = f"GET http://{SITE}@inner.example.test:{port}/second HTTP/1.1\r\nHost: {SITE}\r\n{LOGIN}\r\n"
    head, reader, _ = await ask(rig, f"GET http://{SITE}:{port}/first", more=second)
    assert head.startswith("HTTP/1.1 200 ") and (await reader.read()).startswith(b"HTTP/1.1 403 ")
    assert (paths, len(rig.notes.refusals)) == (["/first"], 4)


@pytest.mark.parametrize(
    ("line", "login", "status"),
    [
        (f"CONNECT {SITE}:443", "", 407),
        (f"CONNECT {SITE}:443", "Proxy-Authorization: Basic dGhyZWFkOndyb25n\r\n", 403),
        ("CONNECT gone.example.test:443", LOGIN, 502),
        (f"CONNECT {SITE}:99999", LOGIN, 400),
        ("CONNECT $(id).example.test:443", LOGIN, 400),
        ("GET /", LOGIN, 400),
        (f"GET ftp://{SITE}/", LOGIN, 400),
    ],
)
async def test_bad_requests(rig, allowed, line, login, status):
    head, _, _ = await ask(rig, line, login)
    assert head.startswith(f"HTTP/1.1 {status} sandboxd: ") and not rig.notes.refusals


async def test_a_tunnel_keeps_early_bytes_and_a_half_close(rig, allowed):
    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    _, reader, writer = await ask(rig, f"CONNECT {SITE}:{await rig.listen(shout)}", more="early ")
    writer.write(b"late")
    writer.write_eof()
    assert await reader.read() == b"EARLY LATE"


@pytest.mark.parametrize("by", ["stop", "shutdown", "client", "disallowing"])
@pytest.mark.parametrize("line", ["CONNECT {}", "GET http://{}/"])
async def test_a_connection_to_a_silent_host_is_ended(rig, allowed, by, line, monkeypatch):
    monkeypatch.setattr("sandboxd.gateway.egress._RECHECK_SECONDS", 0.05)
    opened, closed = asyncio.Event(), asyncio.Event()

    async def silent(reader, writer):
        opened.set()
        await reader.read()
        closed.set()
        writer.close()

    _, writer = await asyncio.open_connection("127.0.0.1", rig.proxy_port)
    rig.callback(writer.close)
    writer.write(f"{line.format(f'{SITE}:{await rig.listen(silent)}')} HTTP/1.1\r\nHost: x\r\n{LOGIN}\r\n".encode())
    await opened.wait()
    if by == "shutdown":
        await rig.gateway.close()
    elif by == "disallowing":
        rig.notes.allow = []
    else:
        rig.gateway.cut(["t1"]) if by == "stop" else writer.close()
    await asyncio.wait_for(closed.wait(), 30)


@pytest.mark.parametrize("resolves", [False, True])
async def test_a_companys_proxy_gets_the_checked_address_or_the_name(rig, resolves):
    proxy, heads = await rig.company_proxy(await rig.serve(echo))
    rig.names |= {"inner.example.test": ["127.0.0.1"]} | ({} if resolves else {SITE: ["127.0.0.1"]})
    rig.notes.allow = ["public"]
    await rig.start(egress={"proxy": proxy, "proxy_resolves": resolves, "allow_private": [SITE]})
    async with rig.http.post(f"http://{SITE}/a", data=b"sent", proxy=rig.proxy) as reply:
        assert await reply.read() == b"sent"
    _, reader, _ = await ask(rig, f"CONNECT {SITE}:443", more="GET / HTTP/1.0\r\n\r\n")
    assert b" 200 OK" in await reader.read()
    with pytest.raises(aiohttp.ClientHttpProxyError, match="403"):
        await rig.http.get("https://inner.example.test", proxy=rig.proxy)
    far = SITE if resolves else "127.0.0.1"
    assert [head.split(" HTTP")[0] for head in heads] == [f"POST http://{far}:80/a", f"CONNECT {far}:443"]
    assert all("Basic Y29ycDpwYXNzQHdvcmQ=" in head and LOGIN.split()[-1] not in head for head in heads)
