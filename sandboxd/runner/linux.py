"""Linux: process marks that cannot be shed, cgroup counters and Landlock."""

import ctypes
import os
import resource
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandboxd.runner.system import LiveProcess, Started, System

RLIMIT_LOCKS = 10
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_NO_NEW_PRIVS = 38
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # the same on amd64 and arm64
WRITE_FILE, TRUNCATE = 1 << 1, 1 << 14
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # remove, make, and move between folders
SHORT_AT = 2 / 3  # of the memory limit; the rest is room for a build that starts suddenly
MACHINE_RESERVE = 256 * 2**20

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    result = function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _marker() -> int:
    """The resource limit that serves as a mark.

    The kernel ignores it, children inherit it, and nobody can raise its hard value. gVisor lets nobody set the limit
    on locks, so there it is the one on resident memory, which a few programs read as a hint.
    """
    try:
        resource.setrlimit(RLIMIT_LOCKS, resource.getrlimit(RLIMIT_LOCKS))
    except (ValueError, OSError):
        return resource.RLIMIT_RSS
    return RLIMIT_LOCKS


def _counter(name: bytes | None, *files: str) -> int:
    """The number after `name`, or else the only one, in the first file that has it: cgroup v2's, then v1's."""
    for file in files:
        with suppress(OSError, ValueError), open(os.path.join("/sys/fs/cgroup", file), "rb") as counters:
            words = counters.read().split()
            return int(words[words.index(name) + 1 if name else 0])
    return 0


def _memory() -> tuple[int, int, int]:
    """What the machine has left, the sandbox's limit, and what the sandbox cannot drop. Each is 0 if unknown."""
    machine = _counter(b"MemAvailable:", "/proc/meminfo") * 1024
    limit = _counter(None, "memory.max", "memory/memory.limit_in_bytes")
    used = _counter(b"anon", "memory.stat") or _counter(b"total_rss", "memory/memory.stat")
    return machine, limit, used


def _inode(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_dev, found.st_ino
    return None


def _beside(protected: Collection[Path]) -> Iterator[str]:
    """The paths that stay writable when `protected` is not.

    Landlock can only allow, so "all but these" is spelled as whatever lies beside them and their ancestors.
    """
    paths = {path.resolve() for path in protected}
    inodes = set(map(_inode, paths)) - {None}
    ancestors = {parent for path in paths for parent in path.parents}
    for folder in ancestors:
        if not any(map(folder.is_relative_to, paths)):
            with suppress(PermissionError), os.scandir(folder) as entries:
                for entry in entries:
                    # A rule holds for a folder wherever it is mounted, and a pod has the workspace twice.
                    closed = Path(entry.path) in paths | ancestors or _inode(entry.path) in inodes
                    if not entry.is_symlink() and not closed:
                        yield entry.path


class Linux(System):
    def __init__(self, isolated: bool) -> None:
        super().__init__()
        self._isolated = isolated
        self._marker = _marker()
        self._abi = 0
        if os.environ.get("SANDBOXD_LANDLOCK") != "off":
            with suppress(OSError):
                self._abi = _call(_libc.syscall, CREATE_RULESET, 0, 0, 1)
        self.landlock = self._abi >= 3  # older versions cannot refuse truncation

    def protect(self) -> None:
        _call(_libc.prctl, PR_SET_DUMPABLE, 0, 0, 0, 0)
        if self._isolated:  # Under gVisor, `pkill -9 python` would reach even PID 1.
            _call(_libc.prctl, PR_SET_NAME, b"sandboxd-runner", 0, 0, 0)

    def mark_of(self, name: str) -> int:
        ours = resource.getrlimit(self._marker)[1]  # finite if this runner is itself some thread's process
        return super().mark_of(name) % ours if ours > 0 else super().mark_of(name)

    def mark_env(self, mark: int) -> dict[str, str]:
        return {}

    def start_marked(self, mark: int, start: Callable[[], Started]) -> Started:
        # Our soft limit can be taken back. It marks whatever the child forks before it gets the hard one.
        soft, hard = resource.getrlimit(self._marker)
        resource.setrlimit(self._marker, (mark, hard))
        try:
            child = start()
        finally:
            resource.setrlimit(self._marker, (soft, hard))
        with suppress(OSError):  # it may have ended already
            resource.prlimit(child.pid, self._marker, (mark, mark))
            self._sacrifice(child.pid)
        return child

    def _sacrifice(self, pid: int) -> None:
        """Make the kernel kill this child before the runner at the memory limit."""
        if self._isolated:
            with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")

    @contextmanager
    def confined(self, mark: int, protected: Collection[Path]) -> Iterator[Callable[[], None]]:
        ruleset = self._ruleset(protected) if protected and self.landlock else None

        def enter() -> None:
            resource.setrlimit(self._marker, (mark, mark))
            _call(_libc.prctl, PR_SET_DUMPABLE, 1, 0, 0, 0)  # or its own /proc files stay root's until exec
            self._sacrifice(os.getpid())
            if ruleset is not None:
                _call(_libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                _call(_libc.syscall, RESTRICT_SELF, ruleset, 0)

        try:
            yield enter
        finally:
            if ruleset is not None:
                os.close(ruleset)

    def _ruleset(self, protected: Collection[Path]) -> int:
        writes = WRITE_FILE | TRUNCATE | CHANGE_FOLDER
        ruleset = _call(_libc.syscall, CREATE_RULESET, struct.pack("Q", writes), 8, 0)
        for path in _beside(protected):
            with suppress(OSError):  # what vanished or cannot be opened stays closed to writes
                opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                try:
                    allowed = writes if os.path.isdir(path) else WRITE_FILE | TRUNCATE
                    _call(_libc.syscall, ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, opened), 0)
                finally:
                    os.close(opened)
        return ruleset

    def remember(self, mark: int) -> None:
        """Do nothing: on Linux a process cannot shed its mark."""

    def processes(self, marks: Collection[int]) -> list[LiveProcess]:
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                soft, hard = resource.prlimit(pid, self._marker)
                if hard not in marks and soft not in marks:
                    continue
                with open(f"/proc/{pid}/stat", "rb") as stat:
                    fields = stat.read().rpartition(b")")[2].split()
            except OSError:  # gone, or someone else's
                continue
            if fields and (fields[0] != b"Z" or int(fields[17]) > 1):  # a zombie leader's other threads live on
                found.append(LiveProcess(pid, int(fields[1]), int(fields[3]), hard if hard >= 0 else soft))
        return found

    def oom_kills(self) -> int:
        kernels = _counter(b"oom_kill", "memory.events", "memory/memory.oom_control") if self._isolated else 0
        return kernels + self.own_oom_kills

    def refused_forks(self) -> int:
        return _counter(b"max", "pids.events", "pids/pids.events") if self._isolated else 0

    def free_memory(self) -> int:
        machine, limit, used = _memory()
        return min(machine, limit - used) if limit else machine

    def is_short_of_memory(self) -> bool:
        machine, limit, used = _memory()
        return 0 < machine < MACHINE_RESERVE or 0 < limit * SHORT_AT < used
