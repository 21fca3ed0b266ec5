"""The seam for operating systems. This class uses only what macOS has too; linux.py does better."""

import os
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

MARK = "SANDBOXD_MARK"
Identity = tuple[int, bytes]  # a pid with its start time, since pids are reused


class HasPid(Protocol):
    pid: int


Started = TypeVar("Started", bound=HasPid)


class LiveProcess(NamedTuple):
    """A live process."""

    pid: int
    parent: int
    session: int
    mark: int


class System:
    landlock = False

    def __init__(self) -> None:
        self._known: dict[Identity, int] = {}
        self.own_oom_kills = 0  # processes that the runner itself ended at the memory limit

    def protect(self) -> None:
        """Put this process out of its children's reach."""

    def mark_of(self, name: str) -> int:
        """The number that marks the processes of whatever has this unique name."""
        return int.from_bytes(name.encode()) % (2**61 - 1)

    def mark_env(self, mark: int) -> dict[str, str]:
        return {MARK: str(mark)}

    def start_marked(self, mark: int, start: Callable[[], Started]) -> Started:
        """Mark a process without running any code in it, which would take a full fork."""
        return start()

    @contextmanager
    def confined(self, mark: int, protected: Collection[Path]) -> Iterator[Callable[[], None] | None]:
        """What a child calls before `exec`, so that it is marked and cannot write under `protected`."""
        yield None

    def remember(self, mark: int) -> None:
        """Note which processes have this mark, before any is ended.

        A process that shed its environment is known only by a parent that lives.
        """
        self.processes([mark])

    def processes(self, marks: Collection[int]) -> list[LiveProcess]:
        """Every process with one of these marks in its environment, their descendants, and any seen so before."""
        columns = [word for name in ("pid", "ppid", "state", "lstart", "command") for word in ("-o", f"{name}=")]
        table = subprocess.run(["ps", "axeww", *columns], capture_output=True, check=True, env={"PATH": os.defpath})
        wanted = {f"{MARK}={mark}".encode(): mark for mark in marks}
        children: dict[int, list[Identity]] = {}
        known: dict[Identity, int] = {}
        queue = []
        for row in map(bytes.split, table.stdout.split(b"\n")):
            if len(row) > 8 and row[0].isdigit() and row[1].isdigit() and not row[2].startswith(b"Z"):
                process, parent = (int(row[0]), b" ".join(row[3:8])), int(row[1])
                children.setdefault(parent, []).append(process)
                if process in self._known:
                    known[process] = self._known[process]
                mark = next((wanted[word] for word in row if word in wanted), known.get(process))
                if mark is not None and mark in marks:
                    queue.append((process, parent, mark))
        found = {}
        while queue:
            process, parent, mark = queue.pop()
            pid, known[process] = process[0], mark
            queue += [(child, pid, mark) for child in children.pop(pid, [])]
            with suppress(OSError):
                found[pid] = LiveProcess(pid, parent, os.getsid(pid), mark)
        self._known = known
        return list(found.values())

    def oom_kills(self) -> int:
        """How many processes the sandbox's memory limit has killed."""
        return 0

    def refused_forks(self) -> int:
        """How many processes the sandbox's process limit has refused."""
        return 0

    def is_short_of_memory(self) -> bool:
        """Whether idle harnesses should give theirs back."""
        return False

    def free_memory(self) -> int:
        """Bytes that can be used without pressing on the sandbox's limit or the machine's; 0 if unknown."""
        return 0
