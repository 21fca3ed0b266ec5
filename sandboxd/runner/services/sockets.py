"""The TCP sockets of a sandbox's network, which its services share."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

USED_BY_SETUP = (
    "set-up connected to a service, whose data cannot be cloned, so each sandbox runs set-up again; "
    "move that step to the project's --start, and the rest runs only once"
)
_LISTENING = "0A"
_SAMPLE_SECONDS = 0.5


class Socket(NamedTuple):
    port: int
    peer_port: int
    listens: bool
    file: str
    """What the link to it in /proc/PID/fd reads."""


def every() -> list[Socket]:
    """They include the connections that closed in the last minute."""
    found = []
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                row = line.split()
                port, peer_port = (int(address.rpartition(":")[2], 16) for address in row[1:3])
                found.append(Socket(port, peer_port, row[3] == _LISTENING, f"socket:[{row[9]}]"))
    return found


def open_files(pid: int) -> dict[str, str]:
    """What each of a process's descriptors is, by its number."""
    files = {}
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                files[number] = os.readlink(f"/proc/{pid}/fd/{number}")
    return files


class ServiceUse:
    """Notices new connections to the services. Made before set-up, when only they and the runner listen."""

    def __init__(self) -> None:
        own = set(open_files(os.getpid()).values())
        self._ports = {each.port for each in every() if each.listens and each.file not in own}
        self._earlier, self._seen = self._connections(), False

    def _connections(self) -> set[frozenset[int]]:
        pairs = {frozenset((each.port, each.peer_port)) for each in every() if not each.listens} if self._ports else ()
        return {pair for pair in pairs if pair & self._ports}

    def happened(self) -> bool:
        self._seen = self._seen or bool(self._connections() - self._earlier)
        return self._seen

    async def watch(self) -> None:
        while self._ports and not self.happened():
            await asyncio.sleep(_SAMPLE_SECONDS)
