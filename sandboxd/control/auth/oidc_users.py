"""Maps the claims of a company sign-in (OIDC) to a user, a role and projects."""

import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any

from sandboxd.config.oidc import ANYONE, OidcConfig
from sandboxd.control.auth import revoking
from sandboxd.control.auth import users as managing
from sandboxd.control.trees import Trees
from sandboxd.errors import Forbidden
from sandboxd.gateway.server import Gateway
from sandboxd.rules.users import Role, User, is_free_name
from sandboxd.store import projects, settings
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx


def _groups(config: OidcConfig, claims: Mapping[str, Any]) -> set[str]:
    given = claims.get(config.groups_claim)
    return {ANYONE, *(group for group in (given if isinstance(given, list) else [given]) if isinstance(group, str))}


def _new_name(tx: Tx, config: OidcConfig, claims: Mapping[str, Any], identity: str) -> str:
    """Choose an unused name for a new user.

    People can often choose their name at the provider, so a name never leads to an existing user.
    """
    preferred = str(claims.get(config.name_claim) or claims.get("email") or "").lower()
    name = re.sub(r"[^a-z0-9._@+-]+", "-", preferred).strip("._@+-")[:80]
    if name and is_free_name(name) and not users.exists(tx, name):
        return name
    return f"{name or 'user'}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


async def enrol(trees: Trees, gateway: Gateway, config: OidcConfig, claims: Mapping[str, Any]) -> User:
    """The user for these verified claims, made or updated. One who is in no known group loses their tokens."""
    identity, groups = f"{config.issuer} {claims['sub']}", _groups(config, claims)
    welcome, granted = bool(groups & config.known_groups), bool(groups.intersection(config.transcript_groups))
    role: Role = "operator" if granted or groups.intersection(config.operator_groups) else "member"
    if groups.intersection(config.admin_groups):
        role, granted = "admin", False

    def commit(tx: Tx) -> User | None:
        settings.lock_installation(tx)
        user = users.lock_by_identity(tx, identity)
        if user is None:
            if not welcome:
                return None
            users.add(tx, user := User(_new_name(tx, config, claims, identity), time.time(), identity=identity))
        users.update(tx, user, role=role, reads_transcripts=granted)
        users.leave_group_projects(tx, user.id)
        for name, members in config.projects.items():
            if groups.intersection(members) and (project := projects.find(tx, name)):
                users.join(tx, user.id, project.id, by_group=True)
        if not welcome:
            revoking.revoke(tx, trees, user=user.id)
        return user

    if user := await trees.store.write(commit):
        await managing.end_forbidden_work(trees, gateway, user.id)
    if user is None or not welcome:
        raise Forbidden("no_group", "you are in no group that may use this server; ask its administrator")
    if user.disabled:
        raise Forbidden("disabled", f"user {user.id} is disabled")
    return user
