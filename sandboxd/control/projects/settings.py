"""Showing and changing the pool, placement and built-in subagents."""

from dataclasses import dataclass

from sandboxd.control.projects import preferences
from sandboxd.control.projects.preferences import Origin, Scope, Value
from sandboxd.control.threads.model_choice import pool_entry
from sandboxd.errors import Invalid, NotFound, Problem
from sandboxd.models.catalog import Catalog
from sandboxd.rules.access import Principal
from sandboxd.store import settings
from sandboxd.store.base import Store, Tx

MAX_POOL = 20


@dataclass(frozen=True)
class Setting:
    value: Value
    scope: Origin
    """Where the value comes from."""
    note: str | None
    """What a reader should know about this value."""


async def show(store: Store, catalog: Catalog, who: Principal) -> dict[str, Setting]:
    found = await store.read(preferences.with_origins, who.user)
    return {
        key: Setting(value, origin, _pool_note(catalog, value) if isinstance(value, list) else None)
        for key, (value, origin) in found.items()
    }


async def change(
    store: Store, catalog: Catalog, who: Principal, key: str, value: Value | None, asked: Scope | None
) -> Setting:
    """Set `key`, or with None remove it from that scope. Returns it as it then stands for the caller."""
    scope = preferences.scope_to_change(who, asked, "settings")
    if key not in preferences.DEFAULTS:
        raise NotFound("unknown_setting", f"there is no setting {key!r}; there are {', '.join(preferences.DEFAULTS)}")
    checked = None if value is None else _checked(catalog, key, value)
    await store.write(settings.put, preferences.stored_as(scope, who.user), key, checked)
    return (await show(store, catalog, who))[key]


async def extend_pool(store: Store, catalog: Catalog, who: Principal, name: str, asked: Scope | None) -> Setting:
    """Add to the pool that is in force at that scope, so a user's first entry follows the administrator's."""
    scope, entry = preferences.scope_to_change(who, asked, "settings"), _entry(catalog, name)

    def commit(tx: Tx) -> None:
        settings.lock_installation(tx)
        pool = preferences.pool(tx, who.user, up_to=scope)
        if entry not in pool:
            settings.put(tx, preferences.stored_as(scope, who.user), "pool", _bounded([*pool, entry]))

    await store.write(commit)
    return (await show(store, catalog, who))["pool"]


def _checked(catalog: Catalog, key: str, value: Value) -> Value:
    match key, value:
        case "pool", list():
            return list(dict.fromkeys(_entry(catalog, name) for name in _bounded(value)))
        case "placement", "tab" | "split":
            return value
        case "claude_subagents" | "codex_subagents", bool():
            return value
    wanted = {"pool": "a list of PROVIDER:MODEL", "placement": "tab or split"}.get(key, "true or false")
    raise Invalid("setting", f"{key} must be {wanted}")


def _bounded(pool: list[str]) -> list[str]:
    if len(pool) > MAX_POOL:
        raise Invalid("pool", f"a pool holds at most {MAX_POOL} entries; replace it with `sandboxd pool set`")
    return pool


def _entry(catalog: Catalog, name: str) -> str:
    """Check a pool entry, and return its stored form. It needs no key yet: a local thread has the user's own login."""
    provider = name.strip().partition(":")[0]
    if not provider or "/" in provider:
        raise Invalid(
            "pool", f"{name[:80]!r} is not PROVIDER:MODEL, such as claude:sonnet or pi:openrouter/VENDOR/MODEL"
        )
    try:
        pool_entry(catalog, name)
    except Problem as problem:
        if problem.code != "missing_key":
            raise
    entry = pool_entry(catalog, name, local=True)
    return f"{entry['provider']}:{entry['model']}" if entry["model"] else entry["provider"]


def _pool_note(catalog: Catalog, pool: list[str]) -> str | None:
    notes = []
    for name in pool:
        try:
            pool_entry(catalog, name)
        except Problem as problem:
            notes.append(f"{name} cannot run in a sandbox: {problem.message}")
    if not pool:
        notes.append("The pool is empty, so a thread that names no model gets the default one and cannot fail over.")
    elif len(pool) == 1:
        notes.append("A one-entry pool cannot fail over; add another with `sandboxd pool add`.")
    return "\n".join(notes) or None
