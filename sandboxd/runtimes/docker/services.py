"""A sandbox's services on Docker: containers that join its network namespace, each with volumes of its own."""

import asyncio
import io
import posixpath
import re
import tarfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from docker import APIClient
from docker.errors import APIError, ImageNotFound, NotFound

from sandboxd.config.sandbox import SandboxConfig
from sandboxd.errors import Invalid, Unavailable
from sandboxd.link import launch
from sandboxd.rules.sandboxes import services
from sandboxd.rules.sandboxes.services import Service, ServiceState
from sandboxd.runtimes.base import INSTALLATION_LABEL, LARGEST_LOG, SANDBOX_LABEL, STOP_SECONDS
from sandboxd.runtimes.docker import container, images, limits
from sandboxd.runtimes.docker.engine import Engine
from sandboxd.runtimes.docker.volumes import give_to_user

SERVICE_LABEL = "sandboxd.service"
_OWN_KERNEL = re.compile(r"runsc|gvisor|kata")
_PROBE_SECONDS = 30

Change = Callable[[str, Callable[[APIClient], None]], Awaitable[None]]
"""Runs work on a sandbox in order with its start and its removal."""


class DockerServices:
    def __init__(
        self, engine: Engine, config: SandboxConfig, installation: str, name: Callable[[str], str], change: Change
    ) -> None:
        """`name` gives the name of a sandbox's container."""
        self._engine, self._config, self._installation = engine, config, installation
        self._sandbox_name, self._change = name, change

    async def check(self, *, anonymous: bool = False) -> None:
        def work(api: APIClient) -> None:
            info = api.info()
            runtime = self._config.docker_runtime or info.get("DefaultRuntime") or ""
            program = (info.get("Runtimes") or {}).get(runtime) or {}
            if _OWN_KERNEL.search(f"{runtime} {program.get('path')} {program.get('runtimeType')}"):
                raise Invalid(
                    "service",
                    f"services cannot run under the Docker runtime {runtime}, which gives each container a network of "
                    "its own; put the program in the project's image and run it with --start, or use Kubernetes",
                )

        await self._engine.run(work)

    async def start(self, id: str, name: str, service: Service, *, anonymous: bool = False) -> None:
        held = replace(service, image=images.held_as(self._config, service.image, anonymous))

        def work(api: APIClient) -> None:
            sandbox = self._inspect(api, self._sandbox_name(id))
            if not (sandbox and sandbox["State"]["Running"]):
                raise Unavailable("sandbox_lost", "the sandbox's container is not running")
            network = f"container:{sandbox['Id']}"
            if found := self._inspect(api, self._name(id, name)):
                if found["HostConfig"]["NetworkMode"] == network and found["State"]["Status"] != "created":
                    return
                api.remove_container(found["Id"], force=True)
            try:
                self._run(api, id, name, held, network)
            except ImageNotFound:
                raise Invalid("service", f"the Docker engine has no image {service.image!r}") from None

        await self._change(id, work)

    def _run(self, api: APIClient, id: str, name: str, service: Service, network: str) -> None:
        image = api.inspect_image(service.image)["Config"] or {}  # type: ignore[no-untyped-call]
        own, labels = self._name(id, name), self._labels(id) | {SERVICE_LABEL: name}
        folders = sorted({posixpath.normpath(path) for path in (*(image.get("Volumes") or ()), *service.data)})
        volumes = {folder: f"{own}.{services.folder_key(folder)}" for folder in folders}
        for volume in volumes.values():
            api.create_volume(volume, labels=labels)

        def create(user: str) -> None:
            wanted = _describe(service, user, labels, volumes, network, self._config)
            made = api.create_container_from_config(wanted, own)  # type: ignore[no-untyped-call]
            limits.require(limits.dropped(made.get("Warnings") or []), self._config)

        user = service.user or image.get("User") or "0"
        if not user.partition(":")[0].isdigit():  # A name says neither whether it is root, nor who owns the folders.
            create(str(launch.USER))
            user = _number_of(api, own, user.partition(":")[0])
            api.remove_container(own, force=True)
        uid, _, gid = user.partition(":")
        owner = (int(uid), int(gid) if gid.isdigit() else int(uid)) if int(uid) else (launch.USER, launch.USER)
        create("{}:{}".format(*owner))
        for folder in folders:
            give_to_user(api, own, folder, *owner)
        try:
            api.start(own)
        except APIError as error:
            if re.search("executable file|no such file|permission denied", str(error.explanation), re.I):
                raise Invalid("service", f"its program cannot be run: {error.explanation}") from None
            raise

    async def restart(self, id: str, name: str) -> bool:
        await self._change(id, lambda api: api.start(self._name(id, name)))
        return True

    async def states(self, id: str) -> dict[str, ServiceState]:
        def work(api: APIClient) -> dict[str, ServiceState]:
            found = {
                entry["Labels"][SERVICE_LABEL]: self._inspect(api, entry["Id"]) for entry in self._containers(api, id)
            }
            return {name: _state(details) for name, details in found.items() if details}

        return await self._engine.run(work)

    async def passes(self, id: str, name: str, command: list[str]) -> bool:
        def begin(api: APIClient) -> str:
            with suppress(APIError):  # It has just ended, or has no such program.
                run = api.exec_create(self._name(id, name), command)["Id"]
                api.exec_start(run, detach=True)
                return str(run)
            return ""

        def status(api: APIClient) -> int | None:
            with suppress(NotFound):
                found = api.exec_inspect(run)
                return None if found["Running"] else found["ExitCode"]
            return 1

        if not (run := await self._engine.run(begin)):
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                while (code := await self._engine.run(status)) is None:
                    await asyncio.sleep(0.03)
                return code == 0
        return False

    async def log(self, id: str, name: str, lines: int) -> str:
        def work(api: APIClient) -> bytes:
            with suppress(NotFound):
                return bytes(api.logs(self._name(id, name), tail=lines))
            return b""

        return (await self._engine.run(work))[-LARGEST_LOG:].decode(errors="replace")

    async def end_if_larger(self, id: str, name: str, limit: int) -> bool:
        def work(api: APIClient) -> bool:
            for entry in self._containers(api, id, size=True):
                if entry["Labels"][SERVICE_LABEL] == name and _size(api, entry) > limit:
                    api.stop(entry["Id"], timeout=STOP_SECONDS)
                    return True
            return False

        return await self._engine.run(work)

    def discard(self, api: APIClient, id: str, *, gently: bool) -> None:
        """Remove a sandbox's service containers. With `gently`, each first has time to write its data."""
        for entry in self._containers(api, id):
            with suppress(NotFound):
                if gently and entry["State"] == "running":
                    api.stop(entry["Id"], timeout=STOP_SECONDS)
                api.remove_container(entry["Id"], force=True, v=True)

    def _name(self, id: str, name: str) -> str:
        return f"{self._sandbox_name(id)}.service.{name}"

    def _labels(self, id: str) -> dict[str, str]:
        return {SANDBOX_LABEL: id, INSTALLATION_LABEL: self._installation}

    def _containers(self, api: APIClient, id: str, size: bool = False) -> Any:
        labels = [SERVICE_LABEL, *(f"{label}={value}" for label, value in self._labels(id).items())]
        return api.containers(all=True, size=size, filters={"label": labels})

    def _inspect(self, api: APIClient, name: str) -> Any:
        with suppress(NotFound):
            return api.inspect_container(name)


def _describe(
    service: Service,
    user: str,
    labels: dict[str, str],
    volumes: Mapping[str, str],
    network: str,
    config: SandboxConfig,
) -> dict[str, object]:
    """The engine's description of a service's container. It is as confined as a sandbox, but for a writable root."""
    memory = service.memory or int(config.service_memory)
    return {
        "Image": service.image,
        "Labels": labels,
        "Entrypoint": service.entrypoint,
        "Cmd": service.command,
        "Env": [f"{name}={value}" for name, value in service.env.items()],
        "User": user,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            **container.confinement(config, memory, service.cpus or config.service_cpus),
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "2m", "max-file": "2"}},
            "NetworkMode": network,
            "ShmSize": memory // 2,
            "Mounts": [{"Type": "volume", "Source": volume, "Target": folder} for folder, volume in volumes.items()],
        },
    }


def _number_of(api: APIClient, name: str, user: str) -> str:
    """The `UID:GID` of a user in a container's /etc/passwd, or root's if it is not there."""
    with suppress(NotFound, tarfile.TarError, KeyError):
        chunks, about = api.get_archive(name, "/etc/passwd")
        if about["size"] <= 2**20:
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                text = file.read().decode(errors="replace") if (file := archive.extractfile("passwd")) else ""
            if found := re.search(rf"^{re.escape(user)}:[^:]*:([0-9]+:[0-9]+):", text, re.M):
                return found[1]
    return "0"


def _size(api: APIClient, entry: Any) -> int:
    """The bytes that a service has written, to its root and to its volumes."""
    size = int(entry.get("SizeRw") or 0)
    if folders := [mount["Destination"] for mount in entry["Mounts"]]:
        with suppress(APIError):  # It has just ended, or its image has no `du`.
            run = api.exec_create(entry["Id"], ["du", "-sk", *folders])
            size += sum(map(int, re.findall(rb"^(\d+)\t", api.exec_start(run["Id"]), re.M))) * 1024
    return size


def _state(found: Any) -> ServiceState:
    state = found["State"]
    if state["Running"]:
        ports = [port.removesuffix("/tcp") for port in found["Config"].get("ExposedPorts") or ()]
        return ServiceState("running", exposed=tuple(int(port) for port in ports if port.isdigit()))
    if state["Status"] == "created":
        return ServiceState("starting")
    return services.ending(state["ExitCode"], out_of_memory=state["OOMKilled"] and state["ExitCode"] != 0)
