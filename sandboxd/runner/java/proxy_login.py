"""Logs a JVM in to the proxy, which no option can make it do by itself.

The credential is the one in the connecting process's own HTTPS_PROXY, so nobody gains one. A service, whose processes
cannot be seen from here, gets none.
"""

import base64
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit


def with_login(request_line: bytes, client_port: int, proxy_port: int) -> bytes:
    """The first line of a connection's first request, followed by a header that logs its process in."""
    proxy = urlsplit(_proxy_of(_sockets(client_port, proxy_port)))
    if proxy.username is None:
        return request_line
    login = base64.b64encode(f"{proxy.username}:{unquote(proxy.password or '')}".encode())
    return request_line + b"Proxy-Authorization: Basic " + login + b"\r\n"


def _sockets(local_port: int, remote_port: int) -> set[str]:
    """The sockets with these two ports, as /proc names them. A JVM's are IPv6 ones where it can have those."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:]):
                if row[1].endswith(f":{local_port:04X}") and row[2].endswith(f":{remote_port:04X}"):
                    found.add(f"socket:[{row[9]}]")
    return found


def _proxy_of(sockets: set[str]) -> str:
    for pid in sorted(filter(str.isdigit, os.listdir("/proc")), key=int, reverse=True) if sockets else ():
        with suppress(OSError):
            if any(_target(f"/proc/{pid}/fd/{fd}") in sockets for fd in os.listdir(f"/proc/{pid}/fd")):
                entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
                return dict(entry.partition("=")[::2] for entry in entries).get("HTTPS_PROXY", "")
    return ""


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except FileNotFoundError:  # closed meanwhile
        return ""
