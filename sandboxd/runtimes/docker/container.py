"""What a sandbox's container is, as the engine's API takes it."""

from collections.abc import Iterable
from typing import Any

from sandboxd.config.sandbox import SandboxConfig
from sandboxd.link import launch

_CPU_PERIOD = 100_000


def _volume(name: str, target: str, labels: dict[str, str]) -> dict[str, object]:
    return {"Type": "volume", "Source": name, "Target": target, "VolumeOptions": {"Labels": labels}}


def confinement(config: SandboxConfig, memory: int, cpus: float) -> dict[str, object]:
    """The part of `HostConfig` that holds in a sandbox, and each of its services."""
    return {
        "Runtime": config.docker_runtime or "",
        "IpcMode": "private",
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Memory": memory,
        "MemorySwap": memory,
        "PidsLimit": config.pids,
        # Unlike NanoCpus, a quota may exceed the engine's cores.
        "CpuPeriod": _CPU_PERIOD,
        "CpuQuota": max(1000, round(cpus * _CPU_PERIOD)),
    }


def describe(
    name: str,
    image: str,
    labels: dict[str, str],
    key: str,
    limits: SandboxConfig,
    *,
    on_podman: bool = False,
    services: Iterable[str] = (),
) -> dict[str, Any]:
    """The engine's description of a sandbox's container.

    Whatever an image or the engine's defaults could loosen is set here.
    """
    env = {**launch.environment(relayed=on_podman), launch.CREDENTIAL: key}
    mounts = [_volume(name, launch.ROOT, labels)]
    if on_podman:  # Podman would cover these with memory.
        mounts += [_volume(f"{name}.tmp", target, labels) for target in ("/tmp", "/var/tmp")]
    return {
        "Image": image,
        "Labels": labels,
        "Entrypoint": launch.COMMAND,
        "Env": [f"{variable}={value}" for variable, value in env.items()],
        "User": f"{launch.USER}:{launch.USER}",
        "WorkingDir": "/",
        "Hostname": "sandbox",
        "Healthcheck": {"Test": ["NONE"]},
        # The link: an input that outlives each attach, and no terminal to rewrite its bytes.
        "OpenStdin": True,
        "StdinOnce": False,
        "Tty": False,
        "HostConfig": {
            **confinement(limits, int(limits.memory), limits.cpus),
            "LogConfig": {"Type": "none"},
            "Init": False,  # the runner is PID 1, which no process in the container can kill
            "NetworkMode": "none",
            "ExtraHosts": [f"{host}:127.0.0.1" for host in ("sandbox", *services)],
            "ShmSize": int(limits.memory) // 2,  # as on a Linux machine; it counts towards the memory limit
            "ReadonlyRootfs": True,
            "Mounts": mounts,
        },
    }
