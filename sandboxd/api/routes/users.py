"""Users, their tokens, and the members of projects."""

from fastapi import APIRouter

from sandboxd.api.deps import Cursor, Id, Limit, TheOpenRequest, ThePlane, TheProject, Who
from sandboxd.control.auth import users
from sandboxd.control.auth.users import NewToken, NewUser, UserChange, UserName
from sandboxd.control.views import Items, View
from sandboxd.rules.ids import timestamp
from sandboxd.rules.principal import Principal
from sandboxd.rules.users import Role, Token, User
from sandboxd.store.base import Tx

router = APIRouter()


class UserView(View):
    name: str
    role: Role
    reads_transcripts: bool
    disabled: bool
    sign_in: bool
    """Came by company sign-in, which sets the role anew each time."""
    projects: list[str]
    created_at: str


class TokenView(View):
    id: str
    user: str
    label: str
    created_at: str
    expires_at: str
    made_by: str | None
    """The id of the token that made it, and with which it is revoked."""


class MintedToken(TokenView):
    token: str
    """Shown this once."""


class RevokedToken(TokenView):
    also_revoked: list[str]
    """The ids of the tokens that were made with it, directly or not."""


class Member(View):
    user: str
    by_group: bool
    """Given by a group at sign-in."""


def _user_views(tx: Tx, who: Principal, found: list[User]) -> list[UserView]:
    projects = users.projects_of(tx, who, found)
    return [
        UserView(
            name=user.id,
            role=user.role,
            reads_transcripts=user.reads_transcripts,
            disabled=user.disabled,
            sign_in=user.identity is not None,
            projects=projects[user.id],
            created_at=timestamp(user.created_at),
        )
        for user in found
    ]


def _token_view(token: Token) -> TokenView:
    times = {"created_at": timestamp(token.created_at), "expires_at": timestamp(token.expires_at)}
    return TokenView(id=token.id, user=token.user, label=token.label, made_by=token.made_by, **times)


def minted(token: Token, secret: str) -> MintedToken:
    return MintedToken(**_token_view(token).model_dump(), token=secret)


@router.post("/users", status_code=201)
async def add_user(plane: ThePlane, who: Who, opened: TheOpenRequest, body: NewUser) -> UserView:
    opened.target, opened.facts = body.name, body.model_dump(exclude={"name"})
    return (await plane.store.write(lambda tx: _user_views(tx, who, [users.add(tx, who, body)])))[0]


@router.get("/users")
async def list_users(plane: ThePlane, who: Who, limit: Limit = 100, cursor: Cursor = None) -> Items[UserView]:
    found = await plane.store.read(users.listing, who, limit, cursor)
    return Items(items=await plane.store.read(_user_views, who, found.items), next_cursor=found.next_cursor)


@router.get("/users/{name}")
async def get_user(plane: ThePlane, who: Who, name: UserName) -> UserView:
    return (await plane.store.read(lambda tx: _user_views(tx, who, [users.get(tx, who, name)])))[0]


@router.patch("/users/{name}")
async def change_user(plane: ThePlane, who: Who, opened: TheOpenRequest, name: UserName, body: UserChange) -> UserView:
    """Answers once whatever the user may no longer run has been stopped."""
    opened.target, opened.facts = name, body.model_dump(exclude_none=True)
    return (
        await plane.store.read(_user_views, who, [await users.change(plane.trees, plane.gateway, who, name, body)])
    )[0]


@router.post("/tokens", status_code=201)
async def create_token(plane: ThePlane, who: Who, opened: TheOpenRequest, body: NewToken) -> MintedToken:
    opened.facts = {"user": body.user or who.user}
    return minted(*await plane.store.write(users.add_token, who, body))


@router.get("/tokens")
async def list_tokens(
    plane: ThePlane, who: Who, user: UserName | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Items[TokenView]:
    found = await plane.store.read(users.tokens_of, who, user, limit, cursor)
    return Items(items=[_token_view(token) for token in found.items], next_cursor=found.next_cursor)


@router.delete("/tokens/{id}")
async def revoke_token(plane: ThePlane, who: Who, opened: TheOpenRequest, id: Id) -> RevokedToken:
    """Its open streams, waits and console sessions end too, as do the tokens and machines that it added."""
    token, others = await plane.store.write(users.revoke_token, plane.trees, who, id)
    opened.target, opened.facts = token.id, {"user": token.user, **({"also_revoked": others} if others else {})}
    return RevokedToken(**_token_view(token).model_dump(), also_revoked=others)


@router.get("/projects/{id}/members")
async def list_members(plane: ThePlane, who: Who, project: TheProject) -> Items[Member]:
    rows = await plane.store.read(users.members, who, project)
    return Items(items=[Member(user=row.user, by_group=row.by_group) for row in rows])


@router.put("/projects/{id}/members/{name}", status_code=204)
async def add_member(plane: ThePlane, who: Who, project: TheProject, name: UserName) -> None:
    await plane.store.write(users.add_member, who, project, name)


@router.delete("/projects/{id}/members/{name}", status_code=204)
async def remove_member(plane: ThePlane, who: Who, project: TheProject, name: UserName) -> None:
    """Stops the user's threads in the project. They can still read them."""
    await users.remove_member(plane.trees, plane.gateway, who, project, name)
