"""A pod and a volume claim for each sandbox. The pod dials the control plane."""

import asyncio
import builtins
from collections.abc import Awaitable, Callable
from typing import NoReturn
from weakref import WeakValueDictionary

from sandboxd.config import Config
from sandboxd.errors import Unavailable
from sandboxd.link import bundle, launch
from sandboxd.link.session import Link, LinkClosed
from sandboxd.runtimes.base import SANDBOX_LABEL, Observed, Progress, SandboxSpec, Stats
from sandboxd.runtimes.dialin import DialIns
from sandboxd.runtimes.kubernetes import canary, objects, status, toolbox_pod
from sandboxd.runtimes.kubernetes.api import Json
from sandboxd.runtimes.kubernetes.pods import Pods
from sandboxd.runtimes.kubernetes.services import KubernetesServices
from sandboxd.runtimes.kubernetes.tripwire import Tripwire
from sandboxd.tasks import TaskSet, race

DIAL_SECONDS = 30
_NEVER = 10**6  # the pod's own state ends the wait
_CLAIMS = "persistentvolumeclaims"


class KubernetesRuntime:
    def __init__(self, config: Config, installation: str) -> None:
        self.dialins = DialIns()
        self._config = config
        self._pods = Pods(config.kubernetes, installation)
        self._api = self._pods.api
        self.services = KubernetesServices(self._api, config.kubernetes, self._name)
        self._canary = canary.Canary(config, self._pods)
        self._tripwire = Tripwire(config.kubernetes)
        self._changing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes = TaskSet()
        self._starting: dict[str, SandboxSpec] = {}
        self._need_toolbox: set[tuple[str, bool]] = set()  # images, with whether they were pulled anonymously
        bundle.version()  # fixes what this server hands out

    async def check(self, image: str, *, anonymous: bool = False) -> str:
        """Check the cluster, and return the image's name.

        Only a node can tell what an image's name stands for, so the name is its id.
        """
        await self._pods.watch.check()
        self._canary.check()
        return image

    async def pull(self, image: str, progress: Progress, *, anonymous: bool = False) -> None:
        """Do nothing: the kubelet pulls."""

    async def check_limits(self) -> str:
        """Say which limits are enforced. It needs no check: a kubelet does not start without their controllers."""
        return "memory, cpus enforced; for pids, set the kubelet's podPidsLimit"

    async def start(self, spec: SandboxSpec) -> None:
        self._starting[spec.id] = spec
        if not _alive(await self._pod(spec.id)):
            await self._canary.require()
            await self._change(spec.id, lambda: self._make(spec))

    async def connect(self, id: str) -> Link:
        spec = self._starting.pop(id, None)
        try:
            return await race(self.dialins.connect(id, _NEVER), self._failure(id))
        except Unavailable as problem:
            pod = await self._pod(id) if problem.code == "bad_image" else None
            if spec is None or pod is None or toolbox_pod.has_toolbox(pod):
                raise
        # Only a node can look into an image, so each is first tried as it is. Ours then pay for no copy.
        self._need_toolbox.add((spec.image, spec.anonymous))
        await self._change(id, lambda: self._make(spec))
        return await self.connect(id)

    async def require_isolation(self, id: str, link: Link) -> None:
        await self._tripwire.require_isolation(id, link)

    async def observe(self, id: str) -> Observed:
        pod, claim = await asyncio.gather(self._pod(id), self._claim(id))
        if pod:
            return status.observed(pod, _present(claim), id in self.dialins.connected())
        return Observed("missing", self._pods.watch.endings.get(self._name(id)), _present(claim))

    async def list(self) -> dict[str, Observed]:
        claims = self._api.items(_CLAIMS, labelSelector=f"{self._pods.selector},{SANDBOX_LABEL}")
        seen = {_id(claim): Observed("missing", has_volume=True) async for claim in claims if _present(claim)}
        dialled = self.dialins.connected()
        async for pod in self._api.items("pods", labelSelector=self._pods.selector):
            if canary.LABEL in pod["metadata"]["labels"]:
                await self._canary.sweep(pod)
            elif SANDBOX_LABEL in pod["metadata"]["labels"]:
                seen[_id(pod)] = status.observed(pod, _id(pod) in seen, _id(pod) in dialled)
        return seen

    async def sleep(self, id: str) -> None:
        await self._change(id, lambda: self._end(id))

    async def remove(self, id: str) -> None:
        async def work() -> None:
            await self._end(id)
            if claim := await self._claim(id):
                await self._api.delete(_CLAIMS, claim)

        await self._change(id, work)

    async def addresses(self, id: str) -> builtins.list[str]:
        pod = await self._pod(id)
        return [entry["ip"] for entry in pod.get("status", {}).get("podIPs", [])] if pod and _alive(pod) else []

    async def freeze(self, id: str, environment: str) -> bool:
        """Return False: few storage classes clone a volume quickly, so environments are unpacked."""
        return False

    async def environments(self) -> set[str]:
        return set()

    async def remove_environment(self, environment: str) -> bool:
        return True

    async def stats(self, id: str) -> Stats:
        """Return nothing: a pod's use is known to the cluster's own monitoring, not to its API."""
        return {}

    async def mark_busy(self, id: str, busy: bool) -> None:
        await self._api.patch(f"pods/{self._name(id)}", {"metadata": {"annotations": objects.busy_annotations(busy)}})

    async def close(self) -> None:
        await self._changes.close()
        await self.dialins.close()
        await self._canary.close()
        await self._tripwire.close()
        await self._pods.close()

    def _name(self, id: str) -> str:
        return f"{id}.{self._pods.installation}"

    async def _pod(self, id: str) -> Json | None:
        return await self._api.get(f"pods/{self._name(id)}")

    async def _claim(self, id: str) -> Json | None:
        return await self._api.get(f"{_CLAIMS}/{self._name(id)}")

    async def _change(self, id: str, work: Callable[[], Awaitable[None]]) -> None:
        lock = self._changing.setdefault(id, asyncio.Lock())

        async def locked() -> None:
            async with lock:
                await work()

        # A cancelled `start` runs on, since its request may have left, and `remove` must come after it.
        await asyncio.shield(self._changes.start(locked()))

    async def _make(self, spec: SandboxSpec) -> None:
        pods, name = self._pods, self._name(spec.id)
        pod, claim = await asyncio.gather(self._pod(spec.id), self._claim(spec.id))
        if _alive(pod):
            return
        # Two pods on one node could share the volume, so the name keeps a second from existing at all.
        if pod and not await pods.end(pod):
            node = pod["spec"].get("nodeName")
            raise Unavailable("capacity", f"its last pod is still ending on {node}; if that node is dead, delete it")
        await self.dialins.hang_up(spec.id)  # a dial of the last pod that nobody took
        metadata = pods.metadata(name, {SANDBOX_LABEL: spec.id})
        claim = claim or await pods.create(_CLAIMS, objects.claim(self._config, metadata)) or await self._claim(spec.id)
        if claim is None or status.leaving(claim):
            raise Unavailable("capacity", "its last volume is still being deleted")
        secret = objects.secret(metadata, spec.credential, claim)
        if not await pods.create("secrets", secret):
            # The right to patch a Secret would be the right to read it.
            await self._api.call("DELETE", f"secrets/{name}")
            await pods.create("secrets", secret)
        url = launch.dial_url(str(pods.control_url), spec.id)
        wanted = objects.sandbox_pod(
            self._config, metadata, spec.image, url, await pods.aliases(), self.services.in_pod(spec)
        )
        public = {spec.services[name].image for name in spec.anonymous_services}
        public = (public | {spec.image} if spec.anonymous else public) - {self._config.sandbox.image}
        if (spec.image, spec.anonymous) in self._need_toolbox:
            # Our image may need the pull secrets. The sandbox's has been pulled before, without them if it had to be.
            wanted = toolbox_pod.with_toolbox(self._config, wanted)
        elif spec.image in public:
            wanted = toolbox_pod.without_pull_secrets(wanted)
        await pods.create("pods", objects.always_pulling(wanted, public))

    async def _end(self, id: str) -> None:
        self._starting.pop(id, None)
        if pod := await self._pod(id):
            await self._pods.end(pod)
        await self.dialins.hang_up(id)  # last, or the runner would dial again

    async def _failure(self, id: str) -> NoReturn:
        """Raises the reason why no dial will come."""
        pods, name = self._pods, self._name(id)
        pod = await pods.started(name, lambda pod: _alive(pod) and bool(status.state(pod, "running")))
        await pods.wait(name, lambda pod: False, DIAL_SECONDS)
        if any(alias not in pod["spec"].get("hostAliases", []) for alias in await pods.aliases()):
            raise Unavailable("old_runner", "the server's address has changed since the pod started")
        raise LinkClosed(f"the pod {name} runs but has not reached {pods.control_url}; its log says why")


def _id(found: Json) -> str:
    return str(found["metadata"]["labels"][SANDBOX_LABEL])


def _alive(pod: Json | None) -> bool:
    return pod is not None and not status.ending(pod)


def _present(claim: Json | None) -> bool:
    return claim is not None and not status.leaving(claim)
