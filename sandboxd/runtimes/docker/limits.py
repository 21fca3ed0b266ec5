"""Whether the engine enforces a sandbox's limits. With no cgroup controller for one, it drops it and only warns."""

import re
from collections.abc import Collection, Iterable, Mapping

from sandboxd.config.sandbox import Limit, SandboxConfig
from sandboxd.errors import Unavailable

# For each limit: its flag in the engine's `info`, and how Docker's and Podman's warnings name it.
_LIMITS: dict[Limit, tuple[str, str]] = {
    "memory": ("MemoryLimit", "memory limit"),
    "cpus": ("CpuCfsQuota", "cpu cfs"),
    "pids": ("PidsLimit", "pids limit"),
}


def dropped(warnings: Iterable[str]) -> list[Limit]:
    """The limits that the engine left out of a new container, by the warnings in its answer."""
    said = [warning.lower() for warning in warnings if re.search("discarded|ignored", warning)]
    return [
        limit
        for limit, (_, words) in _LIMITS.items()
        if any(words in warning or "resource limits" in warning for warning in said)
    ]


def unsupported(info: Mapping[str, object]) -> list[Limit]:
    """The limits that the engine says it cannot enforce."""
    return [limit for limit, (flag, _) in _LIMITS.items() if info.get(flag) is False]


def require(missing: Collection[Limit], config: SandboxConfig) -> None:
    """Refuse to do without a limit, unless the administrator has allowed that."""
    if needed := [limit for limit in missing if limit not in config.optional_limits]:
        names, values = ", ".join(f"sandbox.{limit}" for limit in needed), ", ".join(f'"{limit}"' for limit in missing)
        raise Unavailable(
            "limits_unenforced",
            f"the Docker engine cannot enforce {names}, so one sandbox could exhaust its machine; enable those cgroup "
            f"controllers (a rootless engine needs them delegated), or set sandbox.optional_limits = [{values}]",
        )


def describe(missing: Collection[Limit]) -> str:
    enforced = ", ".join(limit for limit in _LIMITS if limit not in missing) or "none"
    return f"{enforced} enforced" + (f"; sandbox.optional_limits excuses {', '.join(missing)}" if missing else "")
