"""A project's services: containers that run beside each of its sandboxes, and share its network."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

NAME_PATTERN = r"^[a-z]([a-z0-9_-]{0,38}[a-z0-9])?$"
START = "start"
"""The name under which the start command is reported, and its log is read."""
TAKEN_NAMES = ("localhost", "sandbox", START)
MOST_SERVICES = 16
_POSTGRES_HOME = "/var/lib/postgresql"


@dataclass(frozen=True)
class Service:
    """One service. Its name is its key in the project's `services`, and its host name in a sandbox."""

    image: str
    env: dict[str, str] = field(default_factory=dict)
    entrypoint: list[str] | None = None
    """In place of the image's ENTRYPOINT."""
    command: list[str] | None = None
    """In place of the image's CMD."""
    user: str | None = None
    """Whom it runs as, as `UID` or `UID:GID`. Never root."""
    ports: list[int] = field(default_factory=list)
    """It is ready once each accepts connections."""
    ready: list[str] | None = None
    """A command in its container, which exits with 0 once it is ready."""
    data: list[str] = field(default_factory=list)
    """Folders that it keeps across a sleep, beside the image's volumes."""
    memory: int | None = None
    """In bytes."""
    cpus: float | None = None


@dataclass(frozen=True)
class ServiceState:
    """What a runtime sees of one service of an awake sandbox."""

    state: Literal["starting", "running", "ended"]
    cause: str = ""
    """Why it ended, as words that follow its name."""
    exposed: tuple[int, ...] = ()
    """The ports that its image declares, where the runtime can tell."""


def ending(exit_code: int, *, out_of_memory: bool) -> ServiceState:
    if out_of_memory:
        return ServiceState("ended", "ran out of memory; raise its `memory` or sandbox.service_memory")
    return ServiceState("ended", f"ended with status {exit_code}")


def with_defaults(service: Service) -> Service:
    """The service with what its image is known to need, so that the image's name is enough."""
    name = service.image.partition("@")[0].rpartition("/")[2].partition(":")[0]
    if name in ("postgres", "postgis", "pgvector", "timescaledb"):
        return _postgres(service)
    if name in ("redis", "valkey"):
        return _filled(service, ports=[6379], data=["/data"])
    return service


def _postgres(service: Service) -> Service:
    env = dict(service.env)
    if not {"POSTGRES_PASSWORD", "POSTGRES_PASSWORD_FILE", "POSTGRES_HOST_AUTH_METHOD"} & service.env.keys():
        env["POSTGRES_PASSWORD"] = "postgres"  # Only its own sandbox can reach it.
    folder = env.get("PGDATA") or _POSTGRES_HOME
    if folder.startswith(_POSTGRES_HOME):
        # What the images mount there differs between versions. And PostgreSQL must own its folder, while the top of
        # a cluster's mount belongs to root.
        folder, env["PGDATA"] = "/postgres", "/postgres/data"
    port = str(service.ports[0]) if service.ports else env.get("PGPORT", "")
    port = port if port.isascii() and port.isdigit() else "5432"
    return _filled(
        replace(service, env=env),
        ports=[int(port)],
        ready=["pg_isready", "--quiet", "--host", "127.0.0.1", "--port", port, "--username", "postgres"],
        data=[folder],
    )


def _filled(service: Service, *, ports: list[int], data: list[str], ready: list[str] | None = None) -> Service:
    """Add folders to a service, and whichever tests of its readiness it lacks.

    Its own `ready` does not excuse the port: `pg_isready` also passes while the image still makes its database.
    """
    data = list(dict.fromkeys(posixpath.normpath(path) for path in service.data + data))
    return replace(service, data=data, ports=service.ports or ports, ready=service.ready or ready)


def port_clash(services: Mapping[str, Service]) -> str | None:
    """Why these cannot run side by side, if two of them are known to listen on one port."""
    owners: dict[int, str] = {}
    for name, service in services.items():
        for port in with_defaults(service).ports:
            if (other := owners.setdefault(port, name)) != name:
                return (
                    f"the services {other} and {name} both listen on port {port}, and a sandbox's services share one "
                    "network; move one to another port, and name it in its `ports`"
                )
    return None


def folder_key(path: str) -> str:
    """A name for one of a service's kept folders, fit for a volume or a file."""
    return hashlib.sha256(posixpath.normpath(path).encode()).hexdigest()[:8]


def instructions(services: Mapping[str, Service]) -> str:
    """What an agent is told of its sandbox's services."""

    def described(name: str, service: Service) -> str:
        filled = with_defaults(service)
        address = f"{name}:{filled.ports[0]}" if filled.ports else name
        is_ours = "POSTGRES_PASSWORD" in filled.env.keys() - service.env.keys()
        return f"{address} ({service.image}{', password `postgres`' if is_ours else ''})"

    listed = ", ".join(described(*entry) for entry in services.items())
    return f"These services run beside you: {listed}. `sandboxd sandbox logs NAME` shows one's log."
