"""Who is calling, and what they may ask to do with a thread. `access` decides whether they may."""

from dataclasses import dataclass
from typing import Literal

from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import Role

Action = Literal["see", "read", "message", "spawn", "stop", "archive", "decide", "act"]
"""`see` is state and cost, `read` the transcript and files. Only a person can `decide`, as on a permission request or
a limit. To `act` is to speak as the thread, as in asking its parent."""


@dataclass(frozen=True)
class Principal:
    user: str
    role: Role
    thread: Thread | None = None
    """Set when the caller is an agent, with its thread's token."""
    projects: frozenset[str] = frozenset()
    """The ids of a person's projects, or of those beside its own to which a thread may delegate."""
    reads_transcripts: bool = False
    """An operator's grant."""
    token_id: str | None = None
    expires_at: float | None = None

    @property
    def name(self) -> str:
        return self.thread.id if self.thread else self.user

    @property
    def sees_everyone(self) -> bool:
        return self.thread is None and self.role != "member"
