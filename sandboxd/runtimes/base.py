"""What the control plane asks of a place where sandboxes live."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from typing_extensions import TypedDict

from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.services import Service, ServiceState

SANDBOX_LABEL = "sandboxd.sandbox"
INSTALLATION_LABEL = "sandboxd.installation"
STOP_SECONDS = 10
"""How long a service has to write its data when its sandbox goes to sleep."""
LARGEST_LOG = 2**20

Progress = Callable[[str], Awaitable[None]]
"""Takes a line that says how far something slow is."""


@dataclass(frozen=True)
class SandboxSpec:
    """What a runtime needs to start one sandbox.

    Limits come from the `[sandbox]` section; all else reaches a sandbox over its link.
    """

    id: str
    image: str
    credential: str = field(repr=False)
    """What a sandbox that dials out shows to the control plane. It is good for that one sandbox."""
    anonymous: bool = field(default=False, kw_only=True)
    """Whether the image must be pulled with no credential, since no administrator named it."""
    environment: str | None = None
    """What `freeze` has kept, of which a new volume is to be a clone. Unavailable("environment_lost") if it is gone."""
    services: Mapping[str, Service] = field(default_factory=dict)
    """Their names must lead to the sandbox's loopback. `Runtime.services` sees to the rest."""
    anonymous_services: Collection[str] = ()
    """Those whose images may be pulled only with no credential."""


@dataclass(frozen=True)
class Observed:
    state: Literal["running", "starting", "exited", "missing"]
    """A sleeping sandbox is `missing`, with its volume."""
    reason: str | None = None
    """Why it exited or has not started: `oom`, `evicted` and so on."""
    has_volume: bool = False


class Stats(TypedDict, total=False):
    """A sandbox's use of resources. A runtime leaves out what it does not know."""

    memory_bytes: int
    memory_limit_bytes: int
    cpu_seconds: float
    pids: int


class ServiceContainers(Protocol):
    """The services beside a runtime's sandboxes. They end at `sleep`, and their data goes at `remove`."""

    async def check(self, *, anonymous: bool = False) -> None:
        """Invalid("service") if a service cannot run here, or one whose image gets no credential."""

    async def start(self, id: str, name: str, service: Service, *, anonymous: bool = False) -> None:
        """Run it beside a running sandbox, unless that has been done. Invalid("service") if it cannot be run."""

    async def restart(self, id: str, name: str) -> bool:
        """Run one that has ended again, if this runtime can."""

    async def states(self, id: str) -> dict[str, ServiceState]:
        """Those that the sandbox has now, by name."""

    async def passes(self, id: str, name: str, command: list[str]) -> bool:
        """Whether its `ready` command passes."""

    async def log(self, id: str, name: str, lines: int) -> str:
        """The last lines that it has written."""

    async def end_if_larger(self, id: str, name: str, limit: int) -> bool:
        """End it if it has written more bytes than this outside the sandbox's volume, and say whether it had."""


class Runtime(Protocol):
    """Starts, connects to and removes sandboxes.

    Every method may be repeated, also after a restart of the control plane.

    Each touches only what carries this installation's label, and raises Unavailable("engine_down") when it cannot
    tell: a failure never looks like an absence.
    """

    @property
    def services(self) -> ServiceContainers | None:
        """None where sandboxes never have any."""

    async def check(self, image: str, *, anonymous: bool = False) -> str:
        """The image's id, or Unavailable("missing_image") with the fix. One still to be pulled has a stand-in id."""

    async def pull(self, image: str, progress: Progress, *, anonymous: bool = False) -> None:
        """Fetch the image if it is missing. If `anonymous`, only a copy that was got with no credential counts."""

    async def check_limits(self) -> str:
        """Which of a sandbox's limits are enforced, or Unavailable("limits_unenforced") with the fix."""

    async def start(self, spec: SandboxSpec) -> None:
        """Make the volume and the container where missing, and run it. The code `capacity` means: try again later."""

    async def connect(self, id: str) -> Link:
        """A new link to the runner, not yet serving; an earlier one is closed.

        Unavailable("sandbox_lost") if nothing runs, "old_runner" if only `sleep` and `start` can give a runner that
        speaks this link, "bad_image" if the image cannot run one, and "link_closed" if another try may succeed.
        """

    async def require_isolation(self, id: str, link: Link) -> None:
        """Check that the sandbox is cut off from the network.

        Called with each link once it serves, before the sandbox is given any work or secret.

        Unavailable("network_policy") if the sandbox has a network that it should not. If it gets one later, the link
        is closed.
        """

    async def observe(self, id: str) -> Observed: ...

    async def list(self) -> dict[str, Observed]:
        """Every sandbox that has a container or a volume."""

    async def sleep(self, id: str) -> None:
        """End every process and keep the volume."""

    async def remove(self, id: str) -> None:
        """End every process and delete the volume."""

    async def freeze(self, id: str, environment: str) -> bool:
        """Copy a running sandbox's volume, less its private folders. False if this runtime cannot clone such a copy."""

    async def environments(self) -> set[str]:
        """Every environment of which `freeze` has left something, whole or not."""

    async def remove_environment(self, environment: str) -> bool:
        """Delete what `freeze` made. False, with nothing deleted, while a clone of it exists, awake or asleep."""

    async def stats(self, id: str) -> Stats:
        """What the sandbox uses now."""

    async def mark_busy(self, id: str, busy: bool) -> None:
        """Ask the platform not to move a sandbox while it works."""

    async def close(self) -> None:
        """Let go of connections and threads. Sandboxes run on."""
