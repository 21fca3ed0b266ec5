"""The seam for operating systems. This class uses only what macOS has too; linux.py does better."""

import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MARK = "SANDBOXD_MARK"


class Entry(NamedTuple):
    """A live process."""

    pid: int
    parent: int
    session: int


class System:
    landlock = False

    def protect(self) -> None:
        """Put this process out of its children's reach."""

    def mark_of(self, name: str) -> int:
        """The number that marks the processes of whatever has this unique name."""
        return int.from_bytes(name.encode()) % (2**61 - 1)

    def mark_env(self, mark: int) -> dict[str, str]:
        return {MARK: str(mark)}

    def adopt(self, pid: int, mark: int) -> None:
        """Mark a process that has just started."""

    @contextmanager
    def confined(self, mark: int, protected: Collection[Path]) -> Iterator[Callable[[], None] | None]:
        """What a child calls before `exec`, so that it is marked and cannot write under `protected`."""
        yield None

    def processes(self, marks: Collection[int]) -> list[Entry]:
        """Every process with one of these marks in its environment, and their descendants."""
        columns = ["-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "command="]
        table = subprocess.run(["ps", "axeww", *columns], capture_output=True, check=True).stdout
        wanted = {f"{MARK}={mark}".encode() for mark in marks}
        children: dict[int, list[int]] = {}
        queue = []
        for row in map(bytes.split, table.split(b"\n")):
            if len(row) > 3 and row[0].isdigit() and row[1].isdigit() and not row[2].startswith(b"Z"):
                pid, parent = int(row[0]), int(row[1])
                children.setdefault(parent, []).append(pid)
                if wanted.intersection(row):
                    queue.append((pid, parent))
        found = {}
        while queue:
            pid, parent = queue.pop()
            queue += [(child, pid) for child in children.pop(pid, [])]
            try:
                found[pid] = Entry(pid, parent, os.getsid(pid))
            except OSError:
                continue
        return list(found.values())

    def oom_kills(self) -> int:
        """How many processes the sandbox's memory limit has killed."""
        return 0

    def refused_forks(self) -> int:
        """How many processes the sandbox's process limit has refused."""
        return 0

    def free_memory(self) -> int:
        """Bytes that can be used without pressing on the sandbox's limit or the machine's; 0 if unknown."""
        return 0


def load(isolated: bool) -> System:
    if sys.platform != "linux":
        return System()
    from sandboxd.runner.linux import Linux

    return Linux(isolated)
