"""A container and a volume for each sandbox. The link is the container's attached input and output."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import tenacity
from docker import APIClient
from docker.errors import APIError, ImageNotFound, NotFound

from sandboxd.config.sandbox import SandboxConfig
from sandboxd.errors import Unavailable
from sandboxd.link import bundle, exec_relay, handshake, launch, loader
from sandboxd.link.session import Link, LinkClosed
from sandboxd.runtimes import toolbox
from sandboxd.runtimes.base import INSTALLATION_LABEL, SANDBOX_LABEL, Observed, Progress, SandboxSpec, Stats
from sandboxd.runtimes.docker import container, images, limits, oci_runtime, podman, pulls
from sandboxd.runtimes.docker.engine import Attachment, Engine
from sandboxd.runtimes.docker.freezing import Freezer
from sandboxd.runtimes.docker.services import SERVICE_LABEL, DockerServices
from sandboxd.runtimes.docker.volumes import Volumes

_GREETING_SECONDS = 60
_KILLED = 137


def _conflict(error: BaseException) -> bool:
    return isinstance(error, APIError) and error.status_code == 409


# The engine answers 409 while an earlier request of ours, perhaps from before a restart, still makes or removes it.
_until_settled = tenacity.retry(
    retry=tenacity.retry_if_exception(_conflict),
    stop=tenacity.stop_after_delay(30),
    wait=tenacity.wait_exponential(multiplier=0.05, max=1),
    reraise=True,
)


class DockerRuntime:
    def __init__(self, config: SandboxConfig, installation: str) -> None:
        self._config, self._installation = config, installation
        self._engine = Engine()
        self._images = images.Images(self._engine, config)
        self._volumes = Volumes(installation)
        self._freezer = Freezer(self._engine, self._volumes)
        self._wires: WeakValueDictionary[str, Attachment] = WeakValueDictionary()
        self._changing: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._unattached: set[str] = set()
        """The sandboxes whose containers this process has started, and to which it has yet to attach."""
        self.services = DockerServices(self._engine, config, installation, self._name, self._change)
        bundle.version()  # fixes what this server hands out

    async def check(self, image: str, *, anonymous: bool = False) -> str:
        return await self._images.check(image, anonymous)

    async def pull(self, image: str, progress: Progress, *, anonymous: bool = False) -> None:
        await self._images.pull(image, progress, anonymous)

    async def check_limits(self) -> str:
        await oci_runtime.require(self._engine, self._config.docker_runtime)
        missing = limits.unsupported(await self._engine.run(lambda api: api.info()))
        limits.require(missing, self._config)
        return limits.describe(missing)

    async def start(self, spec: SandboxSpec) -> None:
        name = self._name(spec.id)
        labels = {SANDBOX_LABEL: spec.id, INSTALLATION_LABEL: self._installation}
        await oci_runtime.require(self._engine, self._config.docker_runtime)
        on_podman = await self._engine.is_podman()
        image = images.held_as(self._config, spec.image, spec.anonymous)
        wanted = container.describe(
            name, image, labels, handshake.new_key(), self._config, services=spec.services, on_podman=on_podman
        )
        wanted = await self._images.fit(wanted)

        def create(api: APIClient) -> None:
            if clone := self._volumes.mounts(api, spec.id, spec.environment):
                others = [each for each in wanted["HostConfig"]["Mounts"] if each not in clone]
                wanted["HostConfig"]["Mounts"] = clone + [each for each in others if each["Target"] != launch.ROOT]
            made = api.create_container_from_config(wanted, name)  # type: ignore[no-untyped-call]
            try:
                if clone and spec.environment:
                    self._volumes.finish_clone(api, name, spec.environment)
                limits.require(limits.dropped(made.get("Warnings") or []), self._config)
            except Unavailable:
                self._discard(api, spec.id)
                raise

        def work(api: APIClient) -> None:
            try:
                create(api)
            except ImageNotFound:
                if _running(self._inspect(api, spec.id)):
                    return
                self._images.forget(image)
                raise pulls.missing(spec.image) from None
            except APIError as error:
                if not _conflict(error):
                    raise
                if _running(self._inspect(api, spec.id)):
                    return
                self._discard(api, spec.id)  # a new one gets the present image, limits and loader
                create(api)
            try:
                api.start(name)
            except APIError as error:
                self._discard(api, spec.id)
                if "executable file not found" in str(error.explanation):
                    raise toolbox.unfit(spec.image, "it has no python3 on its PATH") from None
                raise
            self._unattached.add(spec.id)

        await self._change(spec.id, work)

    async def connect(self, id: str) -> Link:
        self._detach(id)
        # First attach, then look: an attach to a container that has already ended would wait for its next start.
        wire = await self._open_wire(id)
        try:
            found = await self._engine.run(lambda api: self._inspect(api, id))
            if not _running(found):
                raise Unavailable("sandbox_lost", "the sandbox's container is not running")
            if wire is None:
                raise LinkClosed(f"the engine will not attach to a container that is {found['State']['Status']}")
            self._wires[id] = wire
            key = dict(entry.partition("=")[::2] for entry in found["Config"]["Env"])[launch.CREDENTIAL]
            try:
                async with asyncio.timeout(_GREETING_SECONDS):
                    return await handshake.attach(wire, key)
            except (OSError, EOFError) as error:
                if loader.BAD_IMAGE in wire.last_words:
                    why = wire.last_words.partition(loader.BAD_IMAGE)[2].strip()
                    raise toolbox.unfit(images.name_of(found), why) from None
                if exec_relay.NO_RUNNER in wire.last_words:  # Its one attach ended before the loader had the bundle.
                    raise handshake.OldRunner from None
                raise LinkClosed(wire.last_words or str(error) or "the runner did not answer") from error
        except BaseException:
            if wire:
                wire.close()
            raise

    async def _open_wire(self, id: str) -> Attachment | None:
        first = id in self._unattached
        self._unattached.discard(id)
        if first or not await self._engine.is_podman():
            return await self._engine.attach(self._name(id))
        found = await self._engine.run(lambda api: self._inspect(api, id))
        if not _running(found):
            return None
        python = toolbox.PYTHON if found["Path"] == toolbox.COMMAND[0] else found["Path"]
        return await podman.relay(self._engine, self._name(id), python)

    async def require_isolation(self, id: str, link: Link) -> None:
        """Do nothing: a container has no network to be cut off from."""

    async def observe(self, id: str) -> Observed:
        def work(api: APIClient) -> Observed:
            if found := self._inspect(api, id):
                return _observed(found["State"])
            return Observed("missing", has_volume=self._has_volume(api, id))

        return await self._engine.run(work)

    async def list(self) -> dict[str, Observed]:
        def work(api: APIClient) -> dict[str, Observed]:
            ours = self._labelled()
            volumes = api.volumes(ours)["Volumes"] or []
            seen = {volume["Labels"][SANDBOX_LABEL]: Observed("missing", has_volume=True) for volume in volumes}
            # Services come first, so that they speak for a sandbox only if its own container is gone.
            for entry in sorted(api.containers(all=True, filters=ours), key=lambda e: SERVICE_LABEL not in e["Labels"]):
                id = entry["Labels"][SANDBOX_LABEL]
                if entry["State"] == "running":
                    seen[id] = Observed("running", has_volume=True)
                else:
                    with suppress(NotFound):
                        seen[id] = _observed(api.inspect_container(entry["Id"])["State"])
            return seen

        return await self._engine.run(work)

    async def sleep(self, id: str) -> None:
        self._detach(id)
        await self._change(id, lambda api: self._discard(api, id, gently=True))

    async def remove(self, id: str) -> None:
        def work(api: APIClient) -> None:
            self._discard(api, id)
            for volume in api.volumes(self._labelled(id))["Volumes"] or []:
                with suppress(NotFound):
                    api.remove_volume(volume["Name"])

        self._detach(id)
        await self._change(id, work)

    async def freeze(self, id: str, environment: str) -> bool:
        return await self._freezer.freeze(id, environment)

    async def environments(self) -> set[str]:
        return await self._engine.run(self._volumes.frozen)

    async def remove_environment(self, environment: str) -> bool:
        return await self._engine.run(lambda api: self._volumes.remove_frozen(api, environment))

    async def stats(self, id: str) -> Stats:
        def work(api: APIClient) -> Any:
            # Without `one_shot`, which came with API 1.41, the engine takes a second sample a second later.
            quick = tuple(map(int, api.api_version.split("."))) >= (1, 41)
            with suppress(NotFound):
                return api.stats(self._name(id), stream=False, one_shot=quick or None)

        found = await self._engine.run(work) or {}
        if "usage" not in (memory := found.get("memory_stats", {})):
            return {}
        detail = memory.get("stats", {})
        return {
            # As `docker stats` does, on cgroup v1 and v2: file pages that the kernel can drop are not counted.
            "memory_bytes": memory["usage"] - detail.get("total_inactive_file", detail.get("inactive_file", 0)),
            "memory_limit_bytes": memory["limit"],
            "cpu_seconds": found["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9,
            "pids": found["pids_stats"].get("current", 0),
        }

    async def mark_busy(self, id: str, busy: bool) -> None:
        """Do nothing: Docker moves no container."""

    async def close(self) -> None:
        for id in list(self._wires):
            self._detach(id)
        await self._engine.close()

    def _name(self, id: str) -> str:
        return self._volumes.name(id)

    def _detach(self, id: str) -> None:
        """Close the attach to this sandbox. One that nobody reads would hang the container's removal."""
        if wire := self._wires.pop(id, None):
            wire.close()

    async def _change(self, id: str, work: Callable[[APIClient], None]) -> None:
        # The worker holds the lock, not the caller: a cancelled `start` runs on, and `remove` must come after it.
        lock = self._changing.setdefault(id, threading.Lock())

        def locked(api: APIClient) -> None:
            with lock:
                _until_settled(work)(api)

        await self._engine.run(locked)

    def _labelled(self, id: str | None = None) -> Any:
        """The engine's filter for what belongs to one of our sandboxes, or to any."""
        sandbox = SANDBOX_LABEL if id is None else f"{SANDBOX_LABEL}={id}"
        return {"label": [f"{INSTALLATION_LABEL}={self._installation}", sandbox]}

    def _ours(self, labels: dict[str, str] | None) -> bool:
        return (labels or {}).get(INSTALLATION_LABEL) == self._installation

    def _inspect(self, api: APIClient, id: str) -> Any:
        with suppress(NotFound):
            found = api.inspect_container(self._name(id))
            return found if self._ours(found["Config"]["Labels"]) else None

    def _has_volume(self, api: APIClient, id: str) -> bool:
        with suppress(NotFound):
            return self._ours(api.inspect_volume(self._name(id))["Labels"])
        return False

    def _discard(self, api: APIClient, id: str, *, gently: bool = False) -> None:
        """Remove the sandbox's containers, found by label as in `list`: one may have been renamed, or copied."""
        self.services.discard(api, id, gently=gently)  # Podman removes no container whose network another has joined.
        self._unattached.discard(id)
        for found in api.containers(all=True, quiet=True, filters=self._labelled(id)):
            with suppress(NotFound):
                api.remove_container(found["Id"], force=True, v=True)  # `v` is for an image's own volumes, not ours


def _running(found: Any) -> bool:
    return bool(found and found["State"]["Running"])


def _observed(state: dict[str, Any]) -> Observed:
    if state["Running"]:
        return Observed("running", has_volume=True)
    if state["Status"] == "created":
        return Observed("starting", has_volume=True)
    if state["ExitCode"] == loader.NO_ROOM:
        return Observed("exited", "disk", True)
    # The flag is also set when the kernel killed only a child, long before.
    return Observed("exited", "oom" if state["OOMKilled"] and state["ExitCode"] == _KILLED else "exit", True)
