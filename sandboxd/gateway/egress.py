"""The HTTP proxy through which a sandbox reaches the hosts that it is allowed."""

import asyncio
import base64
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import h11
from yarl import URL

from sandboxd.config import Config
from sandboxd.errors import Forbidden, Invalid, Problem, Unavailable
from sandboxd.gateway import destinations
from sandboxd.gateway.base import EgressGrant, GatewayPolicy
from sandboxd.gateway.http_peer import HttpPeer, splice
from sandboxd.gateway.open_calls import OpenCalls
from sandboxd.gateway.own_networks import OwnNetworks
from sandboxd.gateway.setup_runs import SetupRuns
from sandboxd.rules import host_patterns

_CONNECT_SECONDS = 10
_RECHECK_SECONDS = 5
_REPEAT_SECONDS = 10
"""Package managers retry a refusal several times; within this long it is one event."""
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"upgrade", b"expect", b"host"}


class EgressProxy:
    def __init__(
        self, config: Config, policy: GatewayPolicy, open_calls: OpenCalls, resolve: destinations.Resolver
    ) -> None:
        self._config = config.egress
        self._own = OwnNetworks(config, resolve)
        self._policy = policy
        self._open_calls = open_calls
        self._resolve = resolve
        self.setup_runs = SetupRuns()
        self._reported: dict[tuple[str, str | None, str, int], float] = {}

    async def serve(self, sandbox_id: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            suppress(OSError, h11.ProtocolError, asyncio.CancelledError),
            closing(HttpPeer(h11.SERVER, reader, writer)) as client,
            self._open_calls.track(None),
        ):
            credentials = None
            while isinstance(request := await client.receive(), h11.Request):
                # The runner logs a JVM in with the first request of a connection only.
                credentials = _credentials(request) or credentials
                try:
                    await self._answer(sandbox_id, client, request, credentials)
                except Problem as problem:
                    status = 502 if isinstance(problem, Unavailable) else 400 if isinstance(problem, Invalid) else 403
                    await client.refuse(status, f"sandboxd: {problem.message}")
                if not client.next_request():
                    break

    async def may_reach(self, sandbox_id: str, url: str) -> bool:
        """Whether anything in the sandbox, its set-up included, is now allowed this URL's host."""
        grant, target = await self._policy.egress(sandbox_id, "", ""), URL(url)
        return self.setup_runs.is_running(sandbox_id) or destinations.allows(grant, target.host or "", target.port or 0)

    async def _answer(
        self, sandbox_id: str, client: HttpPeer, request: h11.Request, credentials: tuple[str, str] | None
    ) -> None:
        if credentials is None:
            # Some clients send their credentials only when asked.
            challenge = ("proxy-authenticate", 'Basic realm="sandboxd"')
            await client.refuse(407, "sandboxd: use the proxy's URL as HTTPS_PROXY gives it", challenge)
            return
        host, port, path = _target(request)
        grant = await self._open_calls.decide(lambda: self._policy.egress(sandbox_id, *credentials))
        if of_set_up := self.setup_runs.admit(sandbox_id, credentials[1]):
            grant = replace(grant, allow=["public"])
        watching = nullcontext() if of_set_up else self._while_allowed(sandbox_id, host, port)
        with self._open_calls.track(grant.thread_id), watching:
            proxy = self._config.proxy_for("https" if path is None else "http", host, port)
            by_name = proxy and self._config.proxy_resolves
            try:
                addresses = await destinations.check(
                    self._config, await self._own.patterns(), self._resolve, grant, host, port
                )
            except Forbidden as problem:
                await self._report(sandbox_id, grant, host, port, problem.message)
                raise
            except Unavailable:
                if not by_name:
                    raise
            via = URL(proxy) if proxy else None
            places = [(via.host or "", via.port or 80)] if via else [(address, port) for address in addresses]
            with closing(await _dial(places, "the company's proxy" if via else host)) as origin:
                far = host_patterns.join_host(host if by_name else addresses[0], port)
                headers = _proxy_login(via)
                if path is not None:
                    headers.append((b"host", host_patterns.join_host(host, port).removesuffix(":80").encode()))
                    await _forward(client, origin, request, f"http://{far}{path}" if via else path, headers)
                    return
                if via:
                    await _connect_through(origin, far, headers)
                if not isinstance(await client.receive(), h11.EndOfMessage):
                    raise Invalid("invalid_request", "a CONNECT request has no body")
                await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
                await splice(client, origin)

    @contextmanager
    def _while_allowed(self, sandbox_id: str, host: str, port: int) -> Iterator[None]:
        """Within this, the current task is cancelled once the project no longer allows the host."""

        async def watch(connection: asyncio.Task[object] | None) -> None:
            while connection:
                await asyncio.sleep(_RECHECK_SECONDS)
                with suppress(Problem):  # The store may be down for a moment.
                    if not destinations.allows(await self._policy.egress(sandbox_id, "", ""), host, port):
                        connection.cancel()

        watching = asyncio.create_task(watch(asyncio.current_task()))
        try:
            yield
        finally:
            watching.cancel()

    async def _report(self, sandbox_id: str, grant: EgressGrant, host: str, port: int, message: str) -> None:
        now = time.monotonic()
        while self._reported and self._reported[oldest := next(iter(self._reported))] < now - _REPEAT_SECONDS:
            del self._reported[oldest]
        if (key := (sandbox_id, grant.thread_id, host, port)) not in self._reported:
            self._reported[key] = now
            await self._policy.refused(grant, host, port, message)


def _credentials(request: h11.Request) -> tuple[str, str] | None:
    scheme, _, encoded = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")
    try:
        user, _, token = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return None
    return (user, token) if scheme.lower() == b"basic" else None


def _target(request: h11.Request) -> tuple[str, int, str | None]:
    """The host and port that a request is for, and its path unless it asks for a tunnel."""
    with suppress(ValueError):
        target = request.target.decode("ascii")
        if request.method == b"CONNECT":
            host, port = host_patterns.split_host(target)
            return host, port or 443, None
        url = urlsplit(target)
        if url.scheme == "http":
            host, port = host_patterns.split_host(url.netloc.rpartition("@")[2])
            return host, port or 80, "/" + target[len(f"http://{url.netloc}") :].removeprefix("/")
    raise Invalid("invalid_request", "this proxy takes CONNECT HOST:PORT, or a request for a whole http:// URL")


def _proxy_login(proxy: URL | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.user):
        return []
    return [(b"proxy-authorization", b"Basic " + base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()))]


async def _dial(places: list[tuple[str, int]], name: str) -> HttpPeer:
    for place in places[:3]:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return HttpPeer(h11.CLIENT, *await asyncio.open_connection(*place))
        except OSError as error:
            why = "no answer in time" if isinstance(error, TimeoutError) else os.strerror(error.errno or 0)
    raise Unavailable("unreachable", f"cannot connect to {name}: {why}")


async def _connect_through(proxy: HttpPeer, far: str, headers: list[tuple[bytes, bytes]]) -> None:
    await proxy.send(h11.Request(method="CONNECT", target=far, headers=[(b"host", far.encode()), *headers]))
    await proxy.send(h11.EndOfMessage())
    response = await proxy.response()
    if response.status_code >= 300:
        raise Unavailable(
            "unreachable",
            f"the company's proxy answered {response.status_code}; an administrator checks [egress] proxy, "
            "and sets proxy_resolves if it takes only names",
        )


async def _forward(
    client: HttpPeer, origin: HttpPeer, request: h11.Request, target: str, headers: list[tuple[bytes, bytes]]
) -> None:
    """Passes on one plain HTTP request. Each has its own connection, so none can follow a checked one unchecked."""
    headers = [*headers, *_end_to_end(request), (b"connection", b"close")]
    await origin.send(h11.Request(method=request.method, target=target, headers=headers))
    if client.http.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    await client.pass_body(origin)
    async with client.while_connected():
        response = await origin.response()
        await client.send(
            h11.Response(status_code=response.status_code, reason=response.reason, headers=_end_to_end(response))
        )
        await origin.pass_body(client)


def _end_to_end(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    headers = dict(message.headers)
    dropped = _HOP_BY_HOP | {b"content-length"} if b"transfer-encoding" in headers else _HOP_BY_HOP
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
