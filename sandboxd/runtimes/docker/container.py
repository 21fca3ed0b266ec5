"""What a sandbox's container is, as the engine's API takes it."""

from typing import Any

from sandboxd.config.sandbox import SandboxConfig
from sandboxd.link import launch

_CPU_PERIOD = 100_000


def _volume(name: str, target: str, labels: dict[str, str]) -> dict[str, object]:
    return {"Type": "volume", "Source": name, "Target": target, "VolumeOptions": {"Labels": labels}}


def describe(
    name: str, image: str, labels: dict[str, str], key: str, limits: SandboxConfig, *, relayed: bool = False
) -> dict[str, Any]:
    """The engine's description of a sandbox's container.

    Whatever an image or the engine's defaults could loosen is set here.
    """
    env = {**launch.environment(relayed=relayed), launch.CREDENTIAL: key}
    mounts = [_volume(name, launch.ROOT, labels)]
    if relayed:  # Podman would cover these with memory.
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
            "Runtime": limits.docker_runtime or "",
            "LogConfig": {"Type": "none"},
            "Init": False,  # the runner is PID 1, which no process in the container can kill
            "NetworkMode": "none",
            "ExtraHosts": ["sandbox:127.0.0.1"],
            "IpcMode": "private",
            "ShmSize": int(limits.memory) // 2,  # as on a Linux machine; it counts towards the memory limit
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Memory": int(limits.memory),
            "MemorySwap": int(limits.memory),
            "PidsLimit": limits.pids,
            # Unlike NanoCpus, a quota may exceed the engine's cores.
            "CpuPeriod": _CPU_PERIOD,
            "CpuQuota": max(1000, round(limits.cpus * _CPU_PERIOD)),
            "Mounts": mounts,
        },
    }
