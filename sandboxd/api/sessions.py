"""Browser sessions. One stands for the token that it was made from, which is checked anew at each request.

Its secret has two halves: an HttpOnly cookie, and a key that the page keeps and sends in a header. Browsers send a
cookie to every port of a host, so a sandbox's forwarded port on 127.0.0.1 sees it; the key never leaves our origin.
The store holds the token encrypted with that secret, and not the secret.
"""

import secrets

from fastapi import Response
from fastapi.requests import HTTPConnection
from yarl import URL

from sandboxd.api.middleware import token_limits
from sandboxd.control.auth import console_sessions
from sandboxd.control.plane import Plane
from sandboxd.errors import Forbidden, Unauthorized

KEY_HEADER = "x-sandboxd-session"
TICKET_SECONDS = 60
SESSION_SECONDS = 7 * 24 * 3600
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def _origin(text: str) -> tuple[str, str | None, int | None]:
    try:
        url = URL(text)
        return url.scheme, url.host, url.port
    except ValueError:
        return "", None, None


def _is_public(connection: HTTPConnection) -> bool:
    """Whether the browser is at `server.public_url`, also behind a proxy that rewrites Host."""
    public = _origin(connection.app.state.plane.config.server.public_url or "")
    given = connection.headers.get("origin") or f"{public[0]}://{connection.headers.get('host', '')}"
    return public[1] is not None and _origin(given) == public


def require_our_origin(connection: HTTPConnection) -> None:
    """Refuse a name that someone else pointed at this address, and a request made by another site's page."""
    host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
    public = _origin(connection.app.state.plane.config.server.public_url or "")
    here = _origin(f"http://{host}")
    if here[1] is None or here[1] not in {*_LOOPBACK, public[1]}:
        raise Forbidden(
            "unknown_host", f"the console is not served as {host[:100]!r}; set server.public_url to its URL"
        )
    if origin and not _is_public(connection) and not (here[1] in _LOOPBACK and _origin(origin) == here):
        raise Forbidden("other_origin", f"a page at {origin[:100]!r} may not use the console; see server.public_url")


async def ticket_path(plane: Plane, token: str) -> str:
    """A path that signs one browser in, once. The ticket is in the fragment, which reaches no proxy's log."""
    ticket = secrets.token_urlsafe(32)
    await console_sessions.keep(plane.store, plane.authenticator, f"ticket {ticket}", token, TICKET_SECONDS)
    return f"/console/#ticket={ticket}"


async def redeem(plane: Plane, ticket: str) -> str:
    """The token that the ticket was made from."""
    if not (token := await console_sessions.take(plane.store, f"ticket {ticket}")):
        raise Unauthorized("bad_ticket", "this sign-in link is used or has expired; run `sandboxd console` again")
    return token


def _cookie_name(plane: Plane) -> str:
    """The session cookie's name.

    It holds the installation's id, since two servers on one host share the browser's cookies.
    """
    return f"sandboxd_{plane.installation}"


async def start(connection: HTTPConnection, response: Response, token: str) -> str:
    """Set the cookie, and return the page's key. The browser's earlier session ends, as its cookie is replaced."""
    plane: Plane = connection.app.state.plane
    cookie, key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    await console_sessions.keep(plane.store, plane.authenticator, f"session {cookie} {key}", token, SESSION_SECONDS)
    await _end_present(connection)
    secure = _is_public(connection) and _origin(plane.config.server.public_url or "")[0] == "https"
    response.set_cookie(_cookie_name(plane), cookie, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")
    return key


def _secret(connection: HTTPConnection) -> str | None:
    # A browser's WebSocket can set no header but its subprotocols.
    key = connection.headers.get(KEY_HEADER) or next(iter(connection.scope.get("subprotocols", [])[1:]), None)
    cookie = connection.cookies.get(_cookie_name(connection.app.state.plane))
    return f"session {cookie} {key}" if cookie and key else None


async def token_of(connection: HTTPConnection) -> str | None:
    """The token behind the request's session, or None if it brings none."""
    if not (secret := _secret(connection)):
        return None
    require_our_origin(connection)
    opened = token_limits.of(connection.scope)
    async with opened.among.strangers.checking(opened.address, secret):
        if not (token := await console_sessions.token_of(connection.app.state.plane.store, secret)):
            raise token_limits.session_ended()
    opened.session = console_sessions.digest(secret)
    return token


async def _end_present(connection: HTTPConnection) -> None:
    plane: Plane = connection.app.state.plane
    if secret := _secret(connection):
        await console_sessions.end(plane.store, secret)


async def end(connection: HTTPConnection, response: Response) -> None:
    await _end_present(connection)
    response.delete_cookie(_cookie_name(connection.app.state.plane), httponly=True, samesite="strict")
