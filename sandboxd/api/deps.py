"""What routes ask for: the control plane, the caller, and the thing that the path names, already authorized."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from fastapi.requests import HTTPConnection

from sandboxd.api import sessions
from sandboxd.api.middleware import token_limits
from sandboxd.control.auth import authorize
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.links import relay_access
from sandboxd.control.plane import Plane
from sandboxd.errors import Unauthorized, Unavailable
from sandboxd.rules.principal import Action, Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.tasks import race

T = TypeVar("T")


async def plane_of(connection: HTTPConnection) -> Plane:
    plane: Plane = connection.app.state.plane
    return plane


def bearer(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthorized("no_token", "send a token as `Authorization: Bearer`; the CLI reads SANDBOXD_TOKEN")
    return token.strip()


async def caller(connection: HTTPConnection) -> Principal:
    if known := token_limits.of(connection.scope).who:
        return known
    session = None if "authorization" in connection.headers else await sessions.token_of(connection)
    return await admit(connection, session or bearer(connection))


async def admit(connection: HTTPConnection, token: str) -> Principal:
    """Authenticate, with the token's limits and the audit log."""
    opened = token_limits.of(connection.scope)
    who = await opened.among.admit(opened, token)
    relay_access.BORROWER.set(relay_access.Borrower(who))
    await opened.record_start()
    return who


async def _open_request(connection: HTTPConnection) -> token_limits.OpenRequest:
    return token_limits.of(connection.scope)


ThePlane = Annotated[Plane, Depends(plane_of)]
Who = Annotated[Principal, Depends(caller)]
TheOpenRequest = Annotated[token_limits.OpenRequest, Depends(_open_request)]
Id = Annotated[str, Path(max_length=200, description="An id, or enough of its start to be unique.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(max_length=200, description="The `next_cursor` of the page before.")]
Seq = Annotated[int, Query(ge=0, lt=2**62)]
Timeout = Annotated[float, Query(ge=0, le=86400, description="Seconds.")]
IdempotencyKey = Annotated[str | None, Header(max_length=255, description="A repeat gets the first request's result.")]


def thread_to(action: Action) -> Any:
    """A dependency that finds the path's thread and authorizes `action` on it.

    `action` serves the audit log, and an early refusal. `control` checks again for what the route then does.
    """

    async def find(plane: ThePlane, who: Who, id: Id, connection: HTTPConnection) -> ThreadGrant:
        grant = await plane.store.read(authorize.thread_grant, who, action, id)
        opened = token_limits.of(connection.scope)
        opened.target, opened.audited = grant.id, action == "read" and grant.is_another_users
        await opened.record_start()
        return grant

    return Depends(find)


def sandbox_to(action: Literal["see", "use", "delete"]) -> Any:
    async def find(plane: ThePlane, who: Who, id: Id, connection: HTTPConnection) -> Sandbox:
        opened = token_limits.of(connection.scope)
        opened.audited = action == "use"
        sandbox = await plane.store.read(authorize.sandbox, who, action, id)
        opened.target = sandbox.id
        relay_access.BORROWER.set(relay_access.Borrower(who, direct=action == "use"))
        await opened.record_start()
        return sandbox

    return Depends(find)


async def _project(
    plane: ThePlane, who: Who, id: Annotated[str, Path(max_length=200)], opened: TheOpenRequest
) -> Project:
    project = await plane.store.read(authorize.project, who, id)
    opened.target = project.id
    return project


SeenThread = Annotated[ThreadGrant, thread_to("see")]
ReadThread = Annotated[ThreadGrant, thread_to("read")]
UsedSandbox = Annotated[Sandbox, sandbox_to("use")]
TheProject = Annotated[Project, Depends(_project)]


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancel a long wait when its caller goes away. The request's body must have been read."""

    async def hang_up() -> T:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise Unavailable("disconnected", "the caller went away")

    return await race(work, hang_up())


async def _until_sent() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


UntilSent = Annotated[AsyncExitStack, Depends(_until_sent, scope="request")]


async def _in_turn(plane: ThePlane, who: Who) -> AsyncIterator[None]:
    async with plane.workspaces.slots.take(who.thread.id if who.thread else who.token_id or who.user):
        yield


IN_TURN = [Depends(_in_turn, scope="request")]
"""For a request that takes git processes or disk. A token has only a few at once, and the others wait."""
