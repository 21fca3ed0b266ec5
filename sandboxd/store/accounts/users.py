"""Queries on users, their tokens and their projects."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, bindparam, func, select

from sandboxd.errors import Conflict, NotFound, Unauthorized
from sandboxd.rules.access import Principal
from sandboxd.rules.users import ADMIN, Token, User
from sandboxd.store import settings
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page, by_prefix, page
from sandboxd.store.tables.tenancy import members, tokens, users

CHANGED = "access"
"""The topic for any change that may have taken something away from someone."""

_PERSON = (
    select(users.c.id, users.c.role, users.c.reads_transcripts, members.c.project_id)
    .join_from(users, members, members.c.user == users.c.id, isouter=True)
    .where(users.c.disabled.is_(False))
)
_BY_NAME = _PERSON.where(users.c.id == bindparam("name"))
_WITH_TOKEN = (
    _PERSON.add_columns(tokens.c.id.label("token_id"), tokens.c.expires_at)
    .join_from(users, tokens, tokens.c.user == users.c.id)
    .where(tokens.c.expires_at > bindparam("now"))
)
_BY_TOKEN = _WITH_TOKEN.where(tokens.c.digest == bindparam("digest"))
_GENERATION = select(users.c.token_generation).where(users.c.id == bindparam("name"))
_ADMINS_GENERATION = "admin_token_generation"  # That identity has no row.


def _principal(rows: Sequence[Row[Any]], **token: Any) -> Principal:
    projects = frozenset(row.project_id for row in rows if row.project_id)
    return Principal(rows[0].id, rows[0].role, None, projects, rows[0].reads_transcripts, **token)


def principal(tx: Tx, name: str) -> Principal | None:
    """A user's role and projects. None for one who is disabled or unknown."""
    if name == ADMIN:
        return Principal(ADMIN, "admin")
    rows = tx.execute(_BY_NAME, {"name": name}).all()
    return _principal(rows) if rows else None


def holder(tx: Tx, digest: str) -> Principal | None:
    return _holder(tx.execute(_BY_TOKEN, {"digest": digest, "now": time.time()}).all())


def holder_by_id(tx: Tx, token_id: str) -> Principal | None:
    return _holder(tx.execute(_WITH_TOKEN.where(tokens.c.id == token_id), {"now": time.time()}).all())


def _holder(rows: Sequence[Row[Any]]) -> Principal | None:
    return _principal(rows, token_id=rows[0].token_id, expires_at=rows[0].expires_at) if rows else None


def exists(tx: Tx, name: str) -> bool:
    return _find(tx, users.c.id == name) is not None


def lock_by_identity(tx: Tx, identity: str) -> User | None:
    """The user whom the company's provider knows by this identity."""
    return _find(tx, users.c.identity == identity, lock=True)


def names(tx: Tx) -> list[str]:
    return list(tx.execute(select(users.c.id)).scalars())


def listing(tx: Tx, limit: int, cursor: str | None) -> Page[User]:
    return page(tx, users, users.select(), User, limit, cursor)


def _find(tx: Tx, condition: ColumnElement[bool], *, lock: bool = False) -> User | None:
    query = users.select().where(condition)
    row = tx.execute(query.with_for_update() if lock else query).mappings().first()
    return User(**row) if row else None


def get(tx: Tx, name: str, *, lock: bool = False) -> User:
    if user := _find(tx, users.c.id == name.lower(), lock=lock):
        return user
    if name.lower() == ADMIN:
        raise NotFound("unknown_user", f"{ADMIN} is the server's own token, not a user; see `sandboxd user add`")
    raise NotFound("unknown_user", f"there is no user {name}; see `sandboxd user list`")


def add(tx: Tx, user: User) -> None:
    if tx.execute(tx.upsert(users).values(vars(user)).on_conflict_do_nothing().returning(users.c.id)).first() is None:
        raise Conflict("user_exists", f"there is already a user {user.id}; change them with `sandboxd user set`")


def update(tx: Tx, user: User, **changes: Any) -> None:
    vars(user).update(changes)
    tx.execute(users.update().where(users.c.id == user.id), vars(user))
    tx.publish(CHANGED)


def lock_token(tx: Tx, token_id: str | None) -> None:
    """Keep the caller's token from being revoked until what it is making has been committed."""
    if token_id and not tx.execute(select(tokens.c.id).where(tokens.c.id == token_id).with_for_update()).first():
        raise Unauthorized("bad_token", "the token has just been revoked")


def add_token(tx: Tx, token: Token) -> None:
    """Add a token, and delete the user's expired ones, but for those through which a revocation has yet to pass."""
    expired = (tokens.c.user == token.user, tokens.c.expires_at <= token.created_at)
    makers = tokens.alias()
    tx.execute(tokens.delete().where(*expired, ~select(makers.c.id).where(makers.c.id == tokens.c.made_by).exists()))
    tx.execute(tokens.insert(), vars(token))


def get_token(tx: Tx, given: str, user: str | None) -> Token:
    """By id or prefix, among those of `user` or everyone."""
    return Token(**by_prefix(tx, tokens, "tk", "token", given, *([tokens.c.user == user] if user else [])))


def live_tokens(tx: Tx, user: str | None, limit: int, cursor: str | None) -> Page[Token]:
    """The tokens of `user`, or of everyone, that have not expired."""
    query = tokens.select().where(tokens.c.expires_at > time.time())
    return page(tx, tokens, query.where(tokens.c.user == user) if user else query, Token, limit, cursor)


def count_tokens(tx: Tx, name: str) -> int:
    live = select(func.count()).where(tokens.c.user == name, tokens.c.expires_at > time.time())
    return int(tx.execute(live).scalar_one())


def revoke(tx: Tx, *, token_id: str | None, user: str | None) -> dict[str, str]:
    """Delete that token or that user's, and all that descend from them. Returns the user of each, by its id."""
    ended: dict[str, str] = {}
    conditions = [tokens.c.id == token_id if token_id else tokens.c.user == user]
    while conditions:
        rows = tx.execute(tokens.delete().where(conditions.pop()).returning(tokens.c.id, tokens.c.user)).all()
        ended |= {row.id: row.user for row in rows}
        conditions += [tokens.c.made_by == row.id for row in rows]
    tx.publish(CHANGED)
    return ended


def token_generation(tx: Tx, name: str) -> int:
    if name == ADMIN:
        return settings.get(tx, settings.SYSTEM, _ADMINS_GENERATION) or 0
    return tx.execute(_GENERATION, {"name": name}).scalar() or 0


def renew_thread_tokens(tx: Tx, names: Collection[str]) -> None:
    if ADMIN in names:
        settings.put(tx, settings.SYSTEM, _ADMINS_GENERATION, token_generation(tx, ADMIN) + 1)
    tx.execute(users.update().where(users.c.id.in_(names)).values(token_generation=users.c.token_generation + 1))


def join(tx: Tx, user: str, project_id: str, *, by_group: bool) -> None:
    """Make a user a member of a project. A membership that an administrator gave outlasts the user's groups."""
    insert = tx.upsert(members).values(user=user, project_id=project_id, by_group=by_group)
    kept = insert.on_conflict_do_update(index_elements=["user", "project_id"], set_={"by_group": False})
    tx.execute(insert.on_conflict_do_nothing() if by_group else kept)
    tx.publish(CHANGED)


def leave(tx: Tx, user: str, project_id: str) -> bool:
    """End a membership, and return whether there was one."""
    return bool(_leave(tx, members.c.user == user, members.c.project_id == project_id))


def leave_group_projects(tx: Tx, user: str) -> None:
    """End the memberships that the user's groups gave."""
    _leave(tx, members.c.user == user, members.c.by_group)


def remove_members(tx: Tx, project_id: str) -> None:
    _leave(tx, members.c.project_id == project_id)


def _leave(tx: Tx, *conditions: ColumnElement[bool]) -> int:
    tx.publish(CHANGED)
    return len(tx.execute(members.delete().where(*conditions).returning(members.c.user)).all())


@dataclass(frozen=True)
class Membership:
    user: str
    project_id: str
    by_group: bool


def members_of(tx: Tx, project_id: str) -> list[Membership]:
    query = members.select().where(members.c.project_id == project_id).order_by(members.c.user)
    return [Membership(**row) for row in tx.execute(query).mappings()]


def memberships(tx: Tx, names: Collection[str]) -> list[Membership]:
    return [Membership(**row) for row in tx.execute(members.select().where(members.c.user.in_(names))).mappings()]
