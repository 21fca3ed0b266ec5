"""What a sandbox may do with git."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from sandboxd.workspaces.publish.carried import Holds
from sandboxd.workspaces.publish.push_log import PushLog


async def _no_holds() -> Holds:
    return Holds()


@dataclass(frozen=True)
class GitGrant:
    """The repositories that one sandbox reaches through the gateway."""

    repo: str
    submodules: Sequence[str] = ()
    """Those that an administrator named. A public one that the default branch lists need not be."""
    push_branch: str | None = None
    """The one branch of `repo` that it may push."""
    holds: Callable[[], Awaitable[Holds]] = _no_holds
    """Reads which carried files it may not push."""
    push_log: PushLog | None = None
    """Set with `push_branch`."""
    restricted: bool = False
    """It began from an outsider's code, so it has neither `submodules` nor `push_branch`, whatever the project says."""
