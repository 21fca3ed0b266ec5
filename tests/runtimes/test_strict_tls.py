"""From 3.13, Python by default refuses an authority with no key identifier. kubectl, docker and curl accept one."""

import asyncio
import json
import ssl

import pytest
import urllib3.connection
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from sandboxd.client.transport import NotSent, Transport
from sandboxd.config.egress import EgressConfig
from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Unavailable
from sandboxd.outbound import Outbound
from sandboxd.runtimes.docker.engine import Engine
from sandboxd.runtimes.kubernetes import api
from tests.support.certificates import write_certificates


@pytest.fixture(autouse=True)
def strict_on_any_python(monkeypatch):
    def strict(make):
        def made(*arguments, **options):
            context = make(*arguments, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return made

    makers = {"create_default_context": ssl, "_create_default_https_context": ssl}
    for name, module in (makers | {"create_urllib3_context": urllib3.connection}).items():
        monkeypatch.setattr(module, name, strict(getattr(module, name)))


@pytest.fixture
async def url(tmp_path):
    """A server whose certificate is from the authority in `tmp_path`."""

    async def answer(request):
        return web.json_response({"ApiVersion": "1.41"})

    write_certificates(tmp_path, key_identifiers=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = RawTestServer(answer)
    await server.start_server(ssl=context)
    yield str(server.make_url(""))
    await server.close()


async def kubernetes(url, folder):
    cluster = {"server": url, "certificate-authority": str(folder / "ca.pem")}
    parts = {"cluster": cluster, "user": {"token": "t"}, "context": {"cluster": "a", "user": "a"}}
    lists = {f"{kind}s": [{"name": "a", kind: part}] for kind, part in parts.items()}
    (folder / "kubeconfig").write_text(json.dumps({"current-context": "a", **lists}))
    client = api.KubernetesApi(KubernetesConfig(kubeconfig=folder / "kubeconfig"))
    try:
        return await client.call.__wrapped__(client, "GET", "pods")  # once, with no retries
    finally:
        await client.close()


async def docker(url, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", url.replace("https", "tcp"))
        patch.setenv("DOCKER_TLS_VERIFY", "1")
        patch.setenv("DOCKER_CERT_PATH", str(folder))
        engine = Engine()
        try:
            return await engine.run(lambda api: api.version())
        finally:
            await engine.close()


@pytest.mark.parametrize("ask", [kubernetes, docker])
async def test_a_runtime_believes_its_own_authority_and_no_other(url, tmp_path, ask):
    assert await ask(url, tmp_path) == {"ApiVersion": "1.41"}
    with pytest.raises(Unavailable, match="certificate verify failed"):
        await ask(url, write_certificates(tmp_path / "another"))


async def test_the_companys_authority_is_believed(url, tmp_path):
    outbound = Outbound(EgressConfig(ca_file=tmp_path / "ca.pem", no_proxy=["127.0.0.1"]))
    async with await outbound.request("GET", URL(url), {}, None, 60) as response:
        assert response.status == 200
    await outbound.close()


async def test_the_command_and_the_sdk_believe_the_machines_authorities(url, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    transport = Transport(url)
    with pytest.raises(NotSent, match="certificate verify failed"):
        await asyncio.to_thread(transport.exchange, "GET", "/", {}, None, 60)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert (await asyncio.to_thread(transport.exchange, "GET", "/", {}, None, 60))[0] == 200
    transport.close()
