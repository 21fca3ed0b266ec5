"""Makes this machine a sandbox: joins the server, and then this process becomes the runner."""

import fcntl
import hashlib
import os
import shutil
import socket
import sys
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn
from urllib import request
from urllib.parse import urlsplit

from sandboxd import harnesses
from sandboxd.client import Client, discovery
from sandboxd.errors import Conflict, Invalid
from sandboxd.link import launch
from sandboxd.rules.sandboxes.sandbox import MachineOffer


@dataclass(frozen=True)
class Joined:
    id: str
    facts: MachineOffer
    environment: dict[str, str]

    def become_runner(self) -> NoReturn:
        sys.stdout.flush()
        inherited = {name: value for name, value in os.environ.items() if name != "SANDBOXD_TOKEN"}
        os.execve(sys.executable, [sys.executable, *launch.COMMAND[1:]], inherited | self.environment)


def join(client: Client, named: list[str], name: str | None, bypass_permissions: bool, allow_http: bool) -> Joined:
    folders = list(dict.fromkeys(map(_folder, named)))
    server = urlsplit(client.url)
    if server.scheme == "http" and not allow_http and not _is_loopback(server.hostname or ""):
        raise Invalid(
            "insecure_url",
            f"{client.url} has no TLS, so anyone on the way could run commands here; use https, or add --allow-http",
        )
    facts: MachineOffer = {
        "name": name or socket.gethostname(),
        "folders": folders,
        "providers": harnesses.installed(),
        "bypass_permissions": bypass_permissions,
    }
    me = client.get("/me")["user"]
    state = _lock(f"{client.get('/info')['installation']} {me}")
    earlier = next((path for path in state.iterdir() if path.is_dir()), None)
    answer = client.post("/hosts", id=earlier and earlier.name, **facts)
    root = state / answer["id"]
    if earlier and earlier != root:  # that sandbox was deleted while this machine was away
        shutil.rmtree(earlier)
    root.mkdir(exist_ok=True)
    proxied = server.scheme == "https" and not request.proxy_bypass(server.hostname or "")
    environment = launch.environment(
        url=launch.dial_url(client.url, answer["id"]),
        proxy=request.getproxies().get("https") if proxied else None,
        root=str(root),
        folders=folders,
        bypass_permissions=bypass_permissions,
    )
    return Joined(answer["id"], facts, environment | {launch.CREDENTIAL: answer["credential"]})


def _folder(named: str) -> str:
    path = Path(os.path.expanduser(named)).resolve()
    if not named or not path.is_dir():
        raise Invalid("no_such_folder", f"there is no folder {named!r}; name one that threads may work in")
    return str(path)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _lock(account: str) -> Path:
    """This machine's private folder for one user of one installation, held for as long as this process lives."""
    state = Path(discovery.data_dir(), "hosts", hashlib.sha256(account.encode()).hexdigest()[:8])
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(state / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Conflict(
            "host_running", "`sandboxd host` already runs here; end it, and start one with all the folders"
        ) from None
    os.set_inheritable(lock, True)  # through `exec`; the runner passes no descriptor to its children
    return state
