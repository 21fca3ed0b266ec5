"""Managing users, their tokens and their projects."""

import asyncio
import secrets
import time
from typing import Annotated

from pydantic import Field, StringConstraints

from sandboxd.control.auth import authorize, identity, revoking
from sandboxd.control.requests import Line, Request
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.threads import thread_actions
from sandboxd.control.trees import Trees
from sandboxd.errors import Conflict, Forbidden, Invalid, NotFound
from sandboxd.gateway.server import Gateway
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import new_id, timestamp
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import Role, Token, User, is_free_name
from sandboxd.store import projects, sandboxes
from sandboxd.store import threads as stored_threads
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page

DAY = 86400
TOKEN_DAYS = 90
MOST_TOKENS = 200

UserName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@+-]{0,99}$", to_lower=True)]


class NewUser(Request):
    name: UserName
    role: Role = "member"
    reads_transcripts: bool = False
    """Lets an operator read every transcript."""


class UserChange(Request):
    role: Role | None = None
    reads_transcripts: bool | None = None
    disabled: bool | None = None
    """Disabling revokes the user's tokens, removes their machines and stops their trees."""


class NewToken(Request):
    user: UserName | None = None
    """The default is the caller."""
    label: Line | None = None
    days: Annotated[float, Field(gt=0, le=3660)] | None = None
    """How long it lasts. The default is 90, and only an administrator's token can make one that outlasts it."""


def _check_grant(user: User) -> None:
    if user.reads_transcripts and user.role != "operator":
        raise Invalid("not_an_operator", "only an operator takes the transcript grant")


def add(tx: Tx, who: Principal, request: NewUser) -> User:
    access.require_admin(who, "add users")
    if not is_free_name(request.name):
        raise Invalid("reserved_name", f"the name {request.name} is reserved; choose another")
    user = User(request.name, time.time(), request.role, request.reads_transcripts)
    _check_grant(user)
    users.add(tx, user)
    return user


def get(tx: Tx, who: Principal, name: str) -> User:
    access.check_user(who, "see", name)
    return users.get(tx, name)


def listing(tx: Tx, who: Principal, limit: int, cursor: str | None) -> Page[User]:
    access.require_operator(who, "list users")
    return users.listing(tx, limit, cursor)


async def change(trees: Trees, gateway: Gateway, who: Principal, name: str, request: UserChange) -> User:
    access.require_admin(who, "change users")

    def commit(tx: Tx) -> User:
        user = users.get(tx, name, lock=True)
        lapsed = {"reads_transcripts": False} if request.role in ("admin", "member") else {}
        users.update(tx, user, **lapsed | request.model_dump(exclude_none=True))
        _check_grant(user)
        if user.disabled:
            revoking.revoke(tx, trees, user=name)
        return user

    user = await trees.store.write(commit)
    await end_forbidden_work(trees, gateway, name)
    return user


async def end_forbidden_work(trees: Trees, gateway: Gateway, name: str) -> None:
    """End what the user runs wherever they may no longer work, and remove the machines of one who may not at all."""

    def forbidden(tx: Tx) -> list[Thread]:
        owner = users.principal(tx, name)
        live = stored_threads.not_halted(tx, name)
        found = {t.id: t for t in live if owner is None or not access.may_work(owner, t.project_id)}
        return [thread for thread in found.values() if thread.parent_id not in found]

    def remove_machines(tx: Tx) -> None:
        for machine in () if identity.may_work(tx, name, None) else sandboxes.machines(tx, name):
            lifecycle.request_removal(tx, machine.id, "discard")

    def close_sandboxes(tx: Tx) -> None:
        """Put to sleep the sandboxes in which the user may no longer work.

        A job that `exec` left behind belongs to no thread, and would hold the project's secrets for ever.
        """
        for found in sandboxes.ready_for(tx, name):
            if not identity.may_work(tx, name, found.project_id):
                sandbox = sandboxes.get(tx, found.id, lock=True)
                if sandbox.state == "ready" and not sandbox.removal:
                    lifecycle.start_sleeping(tx, sandbox)

    await asyncio.gather(
        *(thread_actions.stop_subtree(trees, gateway, top) for top in await trees.store.read(forbidden))
    )
    await trees.store.write(remove_machines)
    await trees.store.write(close_sandboxes)


def mint(tx: Tx, name: str, label: str, expires_at: float, made_by: str | None = None) -> tuple[Token, str]:
    """Make a token for a user. Returns its record, and the token itself, which is stored nowhere."""
    if users.get(tx, name, lock=True).disabled:
        raise Forbidden("disabled", f"user {name} is disabled; an administrator can: sandboxd user set {name} --enable")
    users.lock_token(tx, made_by)
    if users.count_tokens(tx, name) >= MOST_TOKENS:
        raise Conflict("token_limit", f"{name} has {MOST_TOKENS} tokens; revoke some with `sandboxd token revoke`")
    secret = identity.USER_PREFIX + secrets.token_hex(24)
    token = Token(new_id("tk"), name, identity.digest(secret), label, time.time(), expires_at, made_by)
    users.add_token(tx, token)
    return token, secret


def add_token(tx: Tx, who: Principal, request: NewToken) -> tuple[Token, str]:
    name = request.user or who.user
    access.check_user(who, "manage_tokens", name)
    expires_at = time.time() + (request.days or TOKEN_DAYS) * DAY
    # Or a token could renew itself for ever, and its holder would never have to sign in again.
    if who.role != "admin" and who.expires_at and expires_at > who.expires_at:
        if request.days:
            until = timestamp(who.expires_at)
            raise Forbidden("token_life", f"your token ends at {until}; ask an administrator for a longer one")
        expires_at = who.expires_at
    return mint(tx, name, request.label or "", expires_at, who.token_id)


def tokens_of(tx: Tx, who: Principal, name: str | None, limit: int, cursor: str | None) -> Page[Token]:
    """List a user's live tokens. With no name, an administrator gets everyone's."""
    access.check_user(who, "manage_tokens", name or who.user)
    return users.live_tokens(tx, name or (None if who.role == "admin" else who.user), limit, cursor)


def revoke_token(tx: Tx, trees: Trees, who: Principal, given: str) -> tuple[Token, list[str]]:
    """Revoke a token. Returns it, and the ids of those that ended with it."""
    access.require_person(who, "revoke tokens")
    token = users.get_token(tx, given, None if who.role == "admin" else who.user)
    users.get(tx, token.user, lock=True)  # Before the token, as `mint` does.
    return token, [ended for ended in revoking.revoke(tx, trees, token_id=token.id) if ended != token.id]


def projects_of(tx: Tx, who: Principal, found: list[User]) -> dict[str, list[str]]:
    """The names of each user's projects, sorted."""
    for user in found:
        access.check_user(who, "see", user.id)
    joined = users.memberships(tx, [user.id for user in found])
    names = projects.names(tx, [row.project_id for row in joined])
    return {
        user.id: sorted(names[row.project_id] for row in joined if row.user == user.id and row.project_id in names)
        for user in found
    }


def members(tx: Tx, who: Principal, project: Project) -> list[users.Membership]:
    access.require_person(who, "list a project's members")
    authorize.require_project(who, project)
    return users.members_of(tx, project.id)


def add_member(tx: Tx, who: Principal, project: Project, name: str) -> None:
    access.require_admin(who, "change a project's members")
    users.join(tx, users.get(tx, name).id, project.id, by_group=False)


async def remove_member(trees: Trees, gateway: Gateway, who: Principal, project: Project, name: str) -> None:
    access.require_admin(who, "change a project's members")
    removed = await trees.store.write(users.leave, name, project.id)
    await end_forbidden_work(trees, gateway, name)
    if not removed:
        raise NotFound("not_a_member", f"{name} is not a member of project {project.name}")
