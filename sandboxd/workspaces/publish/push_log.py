"""The log of what sandboxd has pushed, which the control plane keeps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Unlogged:
    """A branch that an earlier release or another installation pushed."""

    start: str | None = None
    """The commit that its sandbox began from, if that is known."""
    restricted: bool = False


class PushLog(Protocol):
    async def add(self, branch: str, commits: Collection[str]) -> None: ...

    async def find(self, commits: Collection[str]) -> dict[str, bool]:
        """Those of the commits that sandboxd pushed, each with whether a restricted sandbox did it."""

    async def unlogged(self, branches: Collection[str]) -> Mapping[str, Unlogged]:
        """Those of the branches that the log has nothing of."""
