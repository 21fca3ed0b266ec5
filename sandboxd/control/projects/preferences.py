"""Settings that a user lays over the administrator's defaults, and who may change which."""

from typing import Literal, cast

from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store import settings
from sandboxd.store.base import Tx

Scope = Literal["global", "user"]
Origin = Literal["default", "global", "user"]
Value = list[str] | str | bool

DEFAULTS: dict[str, Value] = {"pool": [], "placement": "tab", "claude_subagents": True, "codex_subagents": True}


def stored_as(scope: Scope, user: str) -> str:
    return f"user:{user}" if scope == "user" else scope


def scope_to_change(who: Principal, asked: Scope | None, what: str) -> Scope:
    """The scope that a change of settings goes to, if the caller may change it.

    The server's own token stands for the installation; everyone else changes their own unless they say otherwise.
    """
    access.require_person(who, f"change {what}")
    scope = asked or ("global" if who.user == access.ADMIN else "user")
    if scope == "global":
        access.require_admin(who, f"change everyone's {what}")
    return scope


def with_origins(tx: Tx, user: str, up_to: Scope = "user") -> dict[str, tuple[Value, Origin]]:
    found: dict[str, tuple[Value, Origin]] = {key: (value, "default") for key, value in DEFAULTS.items()}
    scopes: tuple[Scope, ...] = ("global", "user") if up_to == "user" else ("global",)
    for scope in scopes:
        stored = cast(dict[str, Value], settings.all_in(tx, stored_as(scope, user)))
        found |= {key: (value, scope) for key, value in stored.items() if key in DEFAULTS}
    return found


def pool(tx: Tx, user: str, up_to: Scope = "user") -> list[str]:
    """The pool that is in force for a user, or with `global` for those who have none of their own."""
    value, _ = with_origins(tx, user, up_to)["pool"]
    return value if isinstance(value, list) else []


def builtin_subagents(tx: Tx, user: str, provider: str) -> bool:
    value, _ = with_origins(tx, user).get(f"{provider}_subagents", (True, "default"))
    return bool(value)
