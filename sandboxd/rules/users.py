"""Users, their tokens, and the scopes that a quota or a pause covers."""

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["admin", "member", "operator"]

ADMIN = "admin"
"""The holder of the server's own token. It has no record, so it can be neither disabled nor locked out."""
EVERYONE = "all"


@dataclass
class User:
    id: str
    """The name."""
    created_at: float
    role: Role = "member"
    reads_transcripts: bool = False
    disabled: bool = False
    identity: str | None = None
    """The issuer and subject of a user who came by company sign-in."""
    token_generation: int = 0
    """Goes up with each revocation, which gives the user's threads new tokens."""


@dataclass(frozen=True)
class Token:
    id: str
    user: str
    digest: str
    label: str
    created_at: float
    expires_at: float
    made_by: str | None = None
    """The token that asked for this one. Revoking that revokes this."""


def is_free_name(name: str) -> bool:
    """Whether a user may have this name: it must not pass for the server's own token, or for a thread."""
    return name != ADMIN and not re.fullmatch(r"th-[0-9a-f]{14}", name)


def scopes(user: str | None, project_id: str | None) -> list[str]:
    """The quota scopes, such as `user:ada`, that this user's work in this project counts towards."""
    return [f"{kind}:{name}" for kind, name in (("user", user), ("project", project_id)) if name]
