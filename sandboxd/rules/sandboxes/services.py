"""A project's services: containers that run beside each of its sandboxes, and share its network."""

from dataclasses import dataclass, field

NAME_PATTERN = r"^[a-z]([a-z0-9_-]{0,38}[a-z0-9])?$"
TAKEN_NAMES = ("localhost", "sandbox", "start")
"""Two host names that every sandbox has, and the name under which the start command's log is read."""
MOST_SERVICES = 16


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
