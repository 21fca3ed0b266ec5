"""Sandboxes that are people's own machines. `sandboxd host` starts one; all that we can do is answer its dial."""

from contextlib import suppress

from sandboxd.errors import Unavailable
from sandboxd.link import dial
from sandboxd.link.session import Link, LinkClosed
from sandboxd.runtimes.base import Observed, Progress, SandboxSpec, Stats
from sandboxd.runtimes.dialin import DialIns

_REDIAL_SECONDS = 2


class HostRuntime:
    """The runtime of people's own machines.

    A machine that is not connected may be asleep, or dialling another replica: its absence proves nothing.
    """

    services = None

    def __init__(self, patience: float = 8) -> None:
        """`patience` covers a machine's longest pause between two dials."""
        self.dialins = DialIns()
        self._patience = patience
        self._met: set[str] = set()
        self._asleep: set[str] = set()

    async def check(self, image: str, *, anonymous: bool = False) -> str:
        return "host"

    async def pull(self, image: str, progress: Progress, *, anonymous: bool = False) -> None:
        """Do nothing: a machine runs no image."""

    async def check_limits(self) -> str:
        return "none enforced"

    async def start(self, spec: SandboxSpec) -> None:
        self._asleep.discard(spec.id)

    async def connect(self, id: str) -> Link:
        self._asleep.discard(id)
        try:
            link = await self.dialins.connect(id, self._patience)
        except LinkClosed:
            raise Unavailable("host_offline", "its machine is not connected; run `sandboxd host` on it") from None
        self._met.add(id)
        return link

    async def require_isolation(self, id: str, link: Link) -> None:
        """Do nothing: a person's machine keeps its network."""

    async def observe(self, id: str) -> Observed:
        return (await self.list()).get(id, Observed("missing", "offline"))

    async def list(self) -> dict[str, Observed]:
        awake = dict.fromkeys(self.dialins.connected(), Observed("running", has_volume=True))
        return awake | dict.fromkeys(self._asleep, Observed("missing", has_volume=True))

    async def sleep(self, id: str) -> None:
        """Tell the runner to end its processes and restart, up to date."""
        if id in self._met and id not in self.dialins.connected():
            with suppress(LinkClosed):  # whoever closed its link to put it to sleep has made it dial again
                await self.dialins.connect(id, _REDIAL_SECONDS)
        self._met.discard(id)
        if id in self.dialins.connected():
            self._asleep.add(id)
            await self.dialins.hang_up(id, dial.RESTART)

    async def remove(self, id: str) -> None:
        """Tell `sandboxd host` to delete its own state and end. The user's folders are never touched."""
        self._met.discard(id)
        self._asleep.discard(id)
        await self.dialins.hang_up(id, dial.LEAVE)

    async def freeze(self, id: str, environment: str) -> bool:
        """Return False: a machine runs no set-up."""
        return False

    async def environments(self) -> set[str]:
        return set()

    async def remove_environment(self, environment: str) -> bool:
        return True

    async def stats(self, id: str) -> Stats:
        return {}

    async def mark_busy(self, id: str, busy: bool) -> None:
        """Do nothing: nothing moves a machine."""

    async def close(self) -> None:
        await self.dialins.close()
