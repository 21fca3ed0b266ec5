"""Has each sandbox's pod show that it is cut off from the network: before anything runs in it, and while it runs.

The canary speaks for one node at one moment. A policy can reach a new pod late, be ignored on another node, or be
deleted. So each pod's own runner tries a port of this server that the policy does not allow.
"""

import asyncio
import os
import socket
import time

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Problem, Unavailable
from sandboxd.link.session import Link, LinkClosed
from sandboxd.runtimes.kubernetes import probe
from sandboxd.tasks import TaskSet

WATCH_SECONDS = 5
_ANSWER_SECONDS = 30
FIX = (
    "use a network plugin that enforces policies, such as Calico or Cilium, or accept an open network with the chart's "
    "network=open (kubernetes.network)"
)


class Tripwire:
    def __init__(self, settings: KubernetesConfig) -> None:
        self._settings = settings
        self._word = os.urandom(6).hex()
        self._listener: asyncio.Server | None = None
        self._opening = asyncio.Lock()
        self._watching = TaskSet()
        self._tripped: set[str] = set()

    async def require_isolation(self, id: str, link: Link) -> None:
        """Return once the pod is cut off, and close its link if that ever changes."""
        if self._settings.network == "open":
            return
        # A new pod may wait for its policy, since nothing runs in it yet. One that has lost its policy may not.
        deadline = time.monotonic() + (0 if id in self._tripped else probe.SETTLING_SECONDS)
        self._tripped.discard(id)
        while await self._reached(link):
            if time.monotonic() >= deadline:
                cause = "the sandbox's pod reached a port that its NetworkPolicy should block, so it was ended"
                raise Unavailable("network_policy", f"{cause}; check that the policy exists, and {FIX}")
        self._watching.start(self._watch(id, link), name=f"tripwire {id}")

    async def close(self) -> None:
        await self._watching.close()
        if self._listener:
            self._listener.close()

    async def _watch(self, id: str, link: Link) -> None:
        """Close the link if the pod ever reaches the network.

        The sandbox's keeper answers a closed link with a new one, which `require_isolation` then refuses.
        """
        try:
            while not link.closed:
                await asyncio.sleep(WATCH_SECONDS)
                if await self._reached(link):
                    self._tripped.add(id)
                    link.close("its pod reached the network")
        except Problem as problem:
            link.close(problem.message)

    async def _reached(self, link: Link) -> bool:
        async with self._opening:
            self._listener = self._listener or await listen(self._settings, self._word)
        host, port = self._listener.sockets[0].getsockname()[:2]
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await link.call("reaches", {"host": host, "port": port, "word": self._word})
        except TimeoutError:
            raise LinkClosed("the runner did not test its network") from None
        except Problem as problem:
            if problem.code == "unknown_method":  # The last release's runner, which is replaced once it is idle.
                return False
            raise


async def listen(settings: KubernetesConfig, word: str) -> asyncio.Server:
    """A port that the policy forbids, which says `word` to whoever connects."""

    def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(word.encode())
        writer.close()

    host = (settings.control_url and settings.control_url.host) or ""
    return await asyncio.start_server(answer, await _own_address(host.strip("[]")), 0)


async def _own_address(host: str) -> str:
    """An address of this server that a pod would reach but for the policy. Any other would prove nothing."""
    try:
        family, _, _, _, target = (await asyncio.get_running_loop().getaddrinfo(host, 1))[0]
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(target)  # picks a route, and sends nothing
            address: str = route.getsockname()[0]
    except OSError as error:
        raise Unavailable("engine_down", f"no route to {host} in kubernetes.control_url: {error}") from error
    if address != target[0] and "KUBERNETES_SERVICE_HOST" not in os.environ:
        fix = "run the server in the cluster, or name its own address in kubernetes.control_url"
        raise Unavailable("network_policy", f"the network policy cannot be tested through {host}; {fix}")
    return address
