"""The connections over which sandboxes reach this process's API."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ApiTunnels:
    address: tuple[str, int]
    """Where the API listens."""
    sandbox_by_address: dict[tuple[str, int], str] = field(default_factory=dict)
    """The sandbox behind each open connection, by the connection's own address."""
