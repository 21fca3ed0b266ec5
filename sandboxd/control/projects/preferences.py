"""Settings that a user lays over the administrator's defaults, and who may change which."""

from typing import Any, Literal

from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store import settings
from sandboxd.store.base import Tx

Scope = Literal["global", "user"]
Origin = Literal["default", "global", "user"]

DEFAULTS: dict[str, Any] = {"pool": [], "placement": "tab", "claude_subagents": True, "codex_subagents": True}


def stored_as(scope: Scope, user: str) -> str:
    return f"user:{user}" if scope == "user" else scope


def scope_to_change(who: Principal, asked: Scope | None, what: str) -> Scope:
    """The server's own token stands for the installation; everyone else changes their own unless they say otherwise."""
    access.require_person(who, f"change {what}")
    scope = asked or ("global" if who.user == access.ADMIN else "user")
    if scope == "global":
        access.require_admin(who, f"change everyone's {what}")
    return scope


def with_origins(tx: Tx, user: str, up_to: Scope = "user") -> dict[str, tuple[Any, Origin]]:
    found: dict[str, tuple[Any, Origin]] = {key: (value, "default") for key, value in DEFAULTS.items()}
    scopes: tuple[Scope, ...] = ("global", "user") if up_to == "user" else ("global",)
    for scope in scopes:
        stored = settings.all_in(tx, stored_as(scope, user))
        found |= {key: (value, scope) for key, value in stored.items() if key in DEFAULTS}
    return found


def effective(tx: Tx, user: str) -> dict[str, Any]:
    return {key: value for key, (value, _) in with_origins(tx, user).items()}


def builtin_subagents(tx: Tx, user: str, provider: str) -> bool:
    return bool(effective(tx, user).get(f"{provider}_subagents", True))
