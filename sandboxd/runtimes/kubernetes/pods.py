"""Making pods, following them and ending them, for sandboxes and the canary alike."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Invalid, Unavailable
from sandboxd.runtimes.base import INSTALLATION_LABEL
from sandboxd.runtimes.kubernetes import status
from sandboxd.runtimes.kubernetes.api import ApiRefused, Json, KubernetesApi
from sandboxd.runtimes.kubernetes.watch import PodWatch, next_change

_LEAVING_SECONDS = 30
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class Pods:
    def __init__(self, settings: KubernetesConfig, installation: str) -> None:
        if settings.control_url is None:
            raise Invalid("config", "set kubernetes.control_url to the URL at which pods reach this server")
        self.settings, self.control_url = settings, settings.control_url
        self.installation = installation
        self.selector = f"{INSTALLATION_LABEL}={installation}"
        self.api = KubernetesApi(settings)
        self.watch = PodWatch(self.api, self.selector)

    def metadata(self, name: str, labels: dict[str, str]) -> Json:
        return {"name": name, "labels": {**labels, INSTALLATION_LABEL: self.installation}}

    async def aliases(self) -> list[Json]:
        """The server's name and addresses for a pod's /etc/hosts, since an isolated pod has no DNS."""
        host = self.control_url.host or ""
        if self.settings.network == "open":
            return []
        with suppress(ValueError):
            ipaddress.ip_address(host.strip("[]"))
            return []
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            raise Unavailable("engine_down", f"cannot resolve {host} in kubernetes.control_url: {error}") from error
        return [{"ip": address, "hostnames": [host]} for address in sorted({entry[4][0] for entry in found})]

    async def create(self, kind: str, body: Json) -> Json | None:
        """Create an object and return it, or None if it exists."""
        try:
            return await self.api.create(kind, body)
        except ApiRefused as refusal:
            # Only the words tell a full quota from other refusals.
            if "exceeded quota" in refusal.said or "status unknown for quota" in refusal.said:
                raise Unavailable("capacity", f"quota: {refusal.said.partition('forbidden: ')[2]}") from None
            raise

    async def end(self, pod: Json) -> bool:
        """Delete a pod, and say whether it went. One on a node that is cut off stays, as its processes may."""
        name, deadline = pod["metadata"]["name"], time.monotonic() + _LEAVING_SECONDS
        with self.watch.following(name) as changed:
            await self.api.delete("pods", pod)
            while (now := await self.api.get(f"pods/{name}")) and now["metadata"]["uid"] == pod["metadata"]["uid"]:
                if time.monotonic() >= deadline:
                    return False
                await next_change(changed, deadline - time.monotonic())
        return True

    async def wait(self, name: str, reached: Callable[[Json], bool], seconds: float) -> Json | None:
        """The pod once `reached` holds, or None after `seconds`. Raises whatever keeps it from running."""
        deadline = time.monotonic() + seconds
        first_seen: dict[str, float] = {}
        with self.watch.following(name) as changed:
            while True:
                pod = await self.api.get(f"pods/{name}")
                if pod is None:
                    raise Unavailable("sandbox_lost", f"the pod {name} is gone")
                if reached(pod):
                    return pod
                now, wake_at = time.monotonic(), deadline
                if trouble := status.trouble(pod):
                    counts_at = first_seen.setdefault(trouble.code, now) + trouble.patience
                    if now >= min(counts_at, deadline):
                        raise await self._problem(pod, trouble)
                    wake_at = min(wake_at, counts_at)
                if now >= deadline:
                    return None
                await next_change(changed, wake_at - now)

    async def started(self, name: str, reached: Callable[[Json], bool]) -> Json:
        """Wait as `wait` does, with the deadline that Kubernetes does not set for a pending pod."""
        seconds = self.settings.start_timeout_seconds
        if pod := await self.wait(name, reached, seconds):
            return pod
        warnings = self.api.items("events", fieldSelector=f"involvedObject.name={name},type=Warning")
        said = "; ".join(dict.fromkeys([event["message"] async for event in warnings if "message" in event]))[-1000:]
        cause = said or "raise kubernetes.start_timeout_seconds if its image is slow to pull"
        raise Unavailable("start_timeout", f"the pod {name} did not start in {seconds:g} seconds: {cause}")

    async def storage_class(self) -> str | None:
        """The class that workspaces get, or None if the server may not list classes. Raises if there is none."""
        try:
            classes = [found["metadata"] async for found in self.api.items("/apis/storage.k8s.io/v1/storageclasses")]
        except ApiRefused:
            return None
        wanted, names = self.settings.storage_class, [found["name"] for found in classes]
        for found in classes:
            if found["name"] == wanted or (not wanted and found.get("annotations", {}).get(_DEFAULT_CLASS) == "true"):
                return str(found["name"])
        missing = f"storage class {wanted!r}" if wanted else "default storage class"
        fix = f"set the chart's storageClass (kubernetes.storage_class) to one of {', '.join(names)}"
        raise Unavailable("storage_class", f"the cluster has no {missing}; {fix if names else 'install a provisioner'}")

    async def _problem(self, pod: Json, trouble: status.Trouble) -> Unavailable:
        if trouble.code != "unschedulable":
            return Unavailable(trouble.code, trouble.message)
        if "unbound immediate PersistentVolumeClaims" in trouble.message:
            await self.storage_class()
        if status.age(pod) < (seconds := self.settings.schedule_timeout_seconds):
            return Unavailable("capacity", f"unschedulable: {trouble.message}")
        return Unavailable("unschedulable", f"no node took the pod in {seconds:g} seconds: {trouble.message}")

    async def close(self) -> None:
        await self.watch.close()
        await self.api.close()
