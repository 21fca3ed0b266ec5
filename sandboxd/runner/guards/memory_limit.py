"""Ends the largest process just before the memory limit, where reaching it would end every process.

That is so when `memory.oom.group` is set, as the kubelet does on cgroup v2.
"""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from sandboxd.runner.processes import send
from sandboxd.runner.system import System

_CGROUP = Path("/sys/fs/cgroup")
_MARGIN = 1 / 16  # of the limit
_FASTEST_GROWTH = 8 * 2**30  # bytes a second, which decides how soon to look again
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
# What the kernel cannot drop to make room: cgroup v2's names, then v1's.
_KEPT = ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"), ("total_rss", "total_shmem")


def is_needed() -> bool:
    return os.environ.get("SANDBOXD_MEMORY_GUARD") == "on" or _read(_CGROUP / "memory.oom.group") == ["1"]


async def watch(system: System) -> None:
    """Keep the sandbox under its limit, until cancelled."""
    limit = (_read(_CGROUP / "memory.max") or _read(_CGROUP / "memory/memory.limit_in_bytes") or ["max"])[0]
    while limit.isdigit():
        room = int(limit) * (1 - _MARGIN) - _used()
        if room <= 0 and (pid := _largest(at_least=int(limit) * _MARGIN)):
            system.own_oom_kills += 1
            send([pid], signal.SIGKILL)
            while _size(pid):  # or the next largest would be taken for the same shortage
                await asyncio.sleep(_SHORTEST_PAUSE)
        await asyncio.sleep(min(max(room / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _read(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []


def _used() -> int:
    for file, names in zip(("memory.stat", "memory/memory.stat"), _KEPT, strict=True):
        if words := _read(_CGROUP / file):
            return sum(int(value) for name, value in zip(words[::2], words[1::2], strict=False) if name in names)
    return 0


def _size(pid: int) -> int:
    """The bytes that a process holds, but for mapped files."""
    with suppress(ValueError):
        words = _read(Path(f"/proc/{pid}/status"))
        return 1024 * sum(int(words[words.index(name) + 1]) for name in ("RssAnon:", "RssShmem:"))
    return 0


def _largest(at_least: float) -> int | None:
    """The largest process but the runner. None if files in /dev/shm, and not processes, are what fills the memory."""
    sizes = {pid: _size(pid) for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if pid != os.getpid()}
    return max(sizes, key=sizes.__getitem__) if sum(sizes.values()) >= at_least else None
