"""Calls to the engine. The docker client blocks, so it runs in one small pool; attaches are plain asyncio sockets."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

import docker
import requests
import tenacity
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException
from docker.transport.unixconn import UnixHTTPAdapter

from sandboxd.errors import Unavailable
from sandboxd.link.wire import SocketWire
from sandboxd.runtimes.docker import endpoint, ssh
from sandboxd.runtimes.docker.podman_client import PodmanClient

log = logging.getLogger(__name__)
T = TypeVar("T")

_WORKERS = 16
_CALL_SECONDS = 120
_GREETING_SECONDS = 10
_STDERR = 2
_MAX_LOGGED = 64 * 1024


def _is_disk_full(error: APIError) -> bool:
    return "no space left on device" in str(error.explanation)


def _may_pass(error: BaseException) -> bool:
    """Whether this is a lost connection, or a fault of the engine's own that the next call may not meet."""
    if isinstance(error, APIError):
        return error.is_server_error() and not _is_disk_full(error)
    return isinstance(error, requests.ConnectionError) and not isinstance(error, requests.Timeout)


# Every call that we make is safe to repeat: names are fixed, so a second create meets the first one's container.
_retrying = tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_exponential(multiplier=0.1),
    reraise=True,
)


class _OnePool(UnixHTTPAdapter):
    """An HTTP adapter with one connection pool for all URLs.

    The library keeps a pool for each URL, so calls about different containers would share no connection.
    """

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return super().get_connection("engine", proxies)


class _OwnTls(requests.adapters.HTTPAdapter):
    """Checks the engine's certificate as an attach does. The library's own way is stricter from Python 3.13."""

    def __init__(self, tls: endpoint.Tls) -> None:
        super().__init__(pool_maxsize=_WORKERS)
        self.poolmanager.connection_pool_kw["ssl_context"] = tls.context()


class Attachment(SocketWire):
    """A container's input and output. Its standard error goes to our log."""

    def __init__(self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self.last_words = ""
        self._name, self._logged = name, 0

    async def receive(self) -> bytes:
        while True:
            try:
                header = await self.reader.readexactly(8)
                data = await self.reader.readexactly(int.from_bytes(header[4:]))
            except asyncio.IncompleteReadError:
                return b""
            if header[0] == _STDERR:
                text = data.decode(errors="replace")
                self.last_words = (self.last_words + text)[-1000:]
                self._logged += len(data)
                if self._logged <= _MAX_LOGGED:
                    log.warning("%s wrote %r", self._name, text)
            elif data:
                return data


class Engine:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="docker")
        self._connecting = threading.Lock()
        self._endpoint: endpoint.Endpoint | None = None
        self._bridge: ssh.Bridge | None = None
        self._api: docker.APIClient | None = None
        self._is_podman = False

    async def run(self, work: Callable[[docker.APIClient], T]) -> T:
        """The result of `work`, which must be safe to repeat. Any failure that it does not handle is a Problem."""
        attempt = _retrying(lambda: work(self._client()))
        try:
            self._locate()
            return await asyncio.get_running_loop().run_in_executor(self._pool, attempt)
        except APIError as error:
            if _is_disk_full(error):
                raise Unavailable("capacity", "the Docker engine's disk is full") from error
            raise Unavailable("engine_error", f"the Docker engine refused: {error.explanation}") from error
        except (OSError, ValueError, DockerException) as error:
            raise self._down(error) from error

    async def attach(self, name: str) -> Attachment | None:
        """Attach to a container's input and output. None if the engine will not."""
        # Without the empty `detachKeys`, Podman ends an attach at two control characters.
        path = f"containers/{name}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys="
        return await self._upgrade(name, path, "", Attachment)

    async def execute(self, name: str, argv: list[str], user: str, kind: type[Attachment]) -> Attachment | None:
        """Start a process in a container, and attach to it. None if the engine will not."""

        def create(api: docker.APIClient) -> str | None:
            try:
                return str(api.exec_create(name, argv, stdin=True, user=user)["Id"])
            except APIError:
                return None

        id = await self.run(create)
        return await self._upgrade(name, f"exec/{id}/start", '{"Detach": false, "Tty": false}', kind) if id else None

    async def is_podman(self) -> bool:
        if self._api is None:
            await self.run(lambda api: api)
        return self._is_podman

    async def _upgrade(self, name: str, path: str, body: str, kind: type[Attachment]) -> Attachment | None:
        """Send a request whose connection then carries a process's streams."""
        version = (self._api or await self.run(lambda api: api)).api_version
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                wire = kind(name, *await self._open())
                try:
                    wire.writer.write(
                        f"POST /v{version}/{path} HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
                        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                    )
                    head = await wire.reader.readuntil(b"\r\n\r\n")
                except BaseException:
                    wire.close()
                    raise
        except (OSError, EOFError) as error:
            raise self._down(error) from error
        if head[9:12] in (b"101", b"200"):
            return wire
        wire.close()
        return None

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown, cancel_futures=True)
        if self._api:
            self._api.close()
        if self._bridge:
            self._bridge.close()

    def _locate(self) -> tuple[str, endpoint.Tls | None]:
        """The URL to connect to, and how. It is looked up once: sandboxes do not follow `docker context use`."""
        found = self._endpoint = self._endpoint or endpoint.find(os.environ)
        if found.host.startswith("ssh://"):
            self._bridge = self._bridge or ssh.Bridge(found.host)
            return f"unix://{self._bridge.path}", None
        if found.host.startswith("unix://"):
            return found.host, None
        url = urlsplit(found.host)
        return f"tcp://{url.netloc}" + ("" if url.port else ":2376" if found.tls else ":2375"), found.tls

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host, tls = self._locate()
        if host.startswith("unix://"):
            return await asyncio.open_unix_connection(host.removeprefix("unix://"), limit=2**18)
        url = urlsplit(host)
        return await asyncio.open_connection(url.hostname, url.port, ssl=tls and tls.context(), limit=2**18)

    def _client(self) -> docker.APIClient:
        if self._api is None:
            api = self._make(DEFAULT_DOCKER_API_VERSION, _GREETING_SECONDS)
            with api:  # new engines refuse old API versions, and old ones new
                about = api.version(api_version=False)
            self._is_podman = any(part["Name"] == "Podman Engine" for part in about.get("Components") or ())
            with self._connecting:
                self._api = self._api or self._make(about["ApiVersion"], _CALL_SECONDS)
        return self._api

    def _make(self, version: str, timeout: int) -> docker.APIClient:
        host, tls = self._locate()
        settings: Any = False
        if tls:
            login = (cert, key) if (cert := tls.file("cert")) and (key := tls.file("key")) else None
            settings = docker.TLSConfig(login, tls.file("ca"), tls.verify)
        kind = PodmanClient if self._is_podman else docker.APIClient
        api = kind(host, version, timeout, settings, max_pool_size=_WORKERS)
        api.trust_env = False  # or a proxy or CA meant for the internet would be used for the engine
        if tls:
            api.mount("https://", _OwnTls(tls))
        if host.startswith("unix://"):
            api.mount("http+docker://", _OnePool(host.removeprefix("unix://"), timeout, max_pool_size=_WORKERS))
        return api

    def _down(self, error: BaseException) -> Unavailable:
        while (inner := error.__cause__ or error.__context__) and not getattr(error, "strerror", None):
            error = inner
        fix = "start it, or point DOCKER_HOST at one that runs"
        if isinstance(error, PermissionError):
            fix = "give this user access to its socket, usually through the group `docker`"
        elif self._bridge:
            fix = "check that `ssh` reaches it without a prompt, and that Docker runs there"
        where = f" at {self._endpoint.host}" if self._endpoint else ""
        cause = getattr(error, "strerror", None) or str(error) or "timed out"
        return Unavailable("engine_down", f"the Docker engine{where} does not answer ({cause}); {fix}")
