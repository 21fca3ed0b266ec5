"""A gateway behind a real link, with a control plane that only takes notes."""

import asyncio
import ssl
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from sandboxd.config import Config
from sandboxd.errors import Forbidden, Unauthorized
from sandboxd.gateway.base import Caller, EgressGrant
from sandboxd.gateway.server import Gateway
from sandboxd.link.pumps import attach, pump
from sandboxd.models.catalog import Catalog
from sandboxd.workspaces.slots import Slots
from tests.support.certificates import write_certificates
from tests.support.links import link_pair

TOKEN = "thread-token"


class Notes:
    def __init__(self):
        self.calls = asyncio.Queue()
        self.refusals = []
        self.problem = None
        self.admissions = 0
        self.allow = []
        self.provider, self.web_tools = "shell", False
        self.reserved, self.noted, self.still_open = [], asyncio.Queue(), True

    async def admit(self, sandbox_id, token):
        self.admissions += 1
        if token != TOKEN:
            raise Unauthorized("auth", "unknown token")
        if self.problem:
            raise self.problem
        return Caller("t1", 1, 1, provider=self.provider, project="shop", web_tools=self.web_tools)

    async def reserve(self, caller, usd, so_far):
        self.reserved.append(usd)

    async def release(self, caller):
        pass

    async def note(self, caller, usd, so_far):
        self.noted.put_nowait((usd, so_far))
        return self.still_open

    async def record(self, caller, call):
        await asyncio.sleep(0.01)  # A commit takes time, in which no reply may end.
        self.calls.put_nowait(call)

    async def egress(self, sandbox_id, user, token):
        if token not in (TOKEN, ""):
            raise Unauthorized("auth", "unknown token")
        return EgressGrant(self.allow, "t1", "shop")

    async def refused(self, grant, host, port, message):
        self.refusals.append((host, port, message))

    async def git(self, sandbox_id):
        raise Forbidden("no_project", "this sandbox has no project")


class Rig(AsyncExitStack):
    """Names resolve only through `names`, so no test asks DNS or leaves loopback."""

    def __init__(self):
        super().__init__()
        self.notes = Notes()
        self.names = {}
        self.looked_up = []

    async def resolve(self, host):
        self.looked_up.append(host)
        if host not in self.names:
            raise OSError("no such name")
        return self.names[host]

    async def start(self, **config):
        config = Config.model_validate(config)
        self.catalog = Catalog(config)
        self.gateway = Gateway(config, self.notes, self.catalog, SimpleNamespace(slots=Slots()), self.resolve)
        self.push_async_callback(self.gateway.close)
        server, runner = await link_pair()
        self.callback(server.close)

        async def tunnel(params, stream):
            await attach(stream, lambda: self.gateway.protocol("s1", params["to"]))

        server.serve({}, {"tunnel": tunnel})
        runner.serve({}, {})

        async def port(to):
            async def connected(reader, writer):
                await pump(await runner.open("tunnel", {"to": to}), reader, writer)

            return await self.listen(connected)

        self.url = f"http://127.0.0.1:{await port('gateway')}"
        self.proxy_port = await port("proxy")
        self.proxy = f"http://thread:{TOKEN}@127.0.0.1:{self.proxy_port}"
        self.http = await self.enter_async_context(aiohttp.ClientSession())

    async def listen(self, connected):
        server = await asyncio.start_server(connected, "127.0.0.1", 0)
        self.callback(server.close)
        return server.sockets[0].getsockname()[1]

    async def serve(self, handler, tls=None):
        """The port of a new HTTP server."""
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        self.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return runner.addresses[0][1]

    async def company_proxy(self, port):
        """A proxy that sends everything to this loopback port: its URL, and the request heads that it gets."""
        heads = []

        async def copy(reader, writer):
            while data := await reader.read(65536):
                writer.write(data)
            writer.close()

        async def connected(reader, writer):
            head = await reader.readuntil(b"\r\n\r\n")
            heads.append(head.decode())
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

        return f"http://corp:pass%40word@127.0.0.1:{await self.listen(connected)}", heads

    def post(self, path, body, **headers):
        headers = {"x-api-key": TOKEN} | {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(f"{self.url}/models/{path}", json=body, headers=headers, allow_redirects=False)

    async def recorded(self):
        return await asyncio.wait_for(self.notes.calls.get(), 30)


def certificate(folder):
    """A server's TLS context for *.example.test, and the file that a client must trust."""
    write_certificates(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context, folder / "ca.pem"
