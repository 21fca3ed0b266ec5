"""The console's files, its sign-in, and its Markdown."""

import asyncio
import json
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field, StringConstraints

from sandboxd.api import markdown, sessions
from sandboxd.api.deps import TheOpenRequest, ThePlane, Who, admit, bearer
from sandboxd.control import requests
from sandboxd.control.auth import console_sessions
from sandboxd.control.views import View
from sandboxd.errors import TooLarge

router = APIRouter()
root_router = APIRouter(dependencies=[Depends(sessions.require_our_origin)])

_FILES = Path(__file__).parents[2] / "console"
_STATIC = StaticFiles(directory=_FILES)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}

Secret = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8192)]


class Ticket(View):
    path: str
    """Opening it signs one browser in."""
    public_url: str | None
    expires_in: int
    """Seconds."""


class WithTicket(requests.Request):
    ticket: Secret


class WithToken(requests.Request):
    token: Secret


class Texts(requests.Request):
    texts: list[str] = Field(max_length=1000)


@router.post("/console/tickets", status_code=201)
async def make_ticket(plane: ThePlane, who: Who, request: Request) -> Ticket:
    """A single-use sign-in link for the console. Its session lasts only while the caller's token is valid."""
    path = await sessions.ticket_path(plane, bearer(request))
    return Ticket(path=path, public_url=plane.config.server.public_url, expires_in=sessions.TICKET_SECONDS)


@root_router.post("/console/session")
async def sign_in(
    plane: ThePlane, request: Request, response: Response, opened: TheOpenRequest, body: WithTicket | WithToken
) -> dict[str, str]:
    if isinstance(body, WithTicket):
        async with opened.among.strangers.checking(opened.address, body.ticket):
            token = await sessions.redeem(plane, body.ticket)
    else:
        token = body.token
    await admit(request, token)
    return {"key": await sessions.start(request, response, token)}


@root_router.delete("/console/session", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    await sessions.end(request, response)


@root_router.post("/console/markdown")
async def render_markdown(who: Who, body: Texts) -> Response:
    console_sessions.require_console_user(who)
    if sum(map(len, body.texts)) > markdown.MAX_CHARACTERS:
        raise TooLarge("too_large", f"one request renders at most {markdown.MAX_CHARACTERS} characters")
    trees = await asyncio.to_thread(lambda: json.dumps([markdown.render(text) for text in body.texts]))
    return Response(trees, media_type="application/json")


@root_router.get("/console/static/{path:path}")
async def static_file(request: Request, path: str) -> Response:
    response = await _STATIC.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response


@cache
def _page() -> str:
    """The console's HTML, with a preload link for each module.

    Naming every module up front saves a round trip for each level of imports.
    """
    paths = sorted(path.relative_to(_FILES).as_posix() for path in _FILES.rglob("*.js"))
    links = "".join(f'<link rel="modulepreload" href="/console/static/{path}">' for path in paths)
    return (_FILES / "index.html").read_text().replace("<!-- modules -->", links)


@root_router.get("/console/{view:path}")
async def page() -> Response:
    """Every view has a URL, and the page draws the one that it is at."""
    return HTMLResponse(_page(), headers=_HEADERS)


@root_router.get("/")
@root_router.get("/console")
async def front_door() -> Response:
    return RedirectResponse("/console/")
