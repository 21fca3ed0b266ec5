"""Company sign-in, for the console and for `sandboxd login`. A sign-in under way is kept by the browser, sealed."""

import asyncio
import hashlib
import importlib
import json
import time
from typing import TYPE_CHECKING, Annotated, TypedDict, TypeVar
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse

from sandboxd.api import sessions
from sandboxd.api.deps import TheOpenRequest, ThePlane, admit
from sandboxd.api.middleware import token_limits
from sandboxd.api.routes.users import MintedToken, minted
from sandboxd.config.oidc import OidcConfig
from sandboxd.control import requests
from sandboxd.control.auth import identity, oidc_users, users
from sandboxd.control.auth.sealing import seal, unseal
from sandboxd.control.auth.signing import same
from sandboxd.control.plane import Plane
from sandboxd.control.views import View
from sandboxd.errors import NotFound, Problem, Unauthorized

if TYPE_CHECKING:
    from sandboxd.api.oidc import Provider

router = APIRouter()

_OPEN: dict[str, list[str]] = {"security": []}
_PATH = "/v1/auth"
_SIGN_IN_SECONDS = 600
_CODE_SECONDS = 120

Word = Annotated[str, Query(max_length=4096)]


class AuthConfig(View):
    oidc: bool


class Exchange(requests.Request):
    code: requests.Line
    verifier: requests.Line
    """The text whose SHA-256, in hex, was the `challenge`."""


def _config(plane: Plane) -> OidcConfig:
    if plane.config.oidc is None:
        raise NotFound("no_oidc", "this server has no company sign-in; ask an administrator for a token")
    return plane.config.oidc


async def _provider(plane: Plane, request: Request) -> "Provider":
    """A client of the sign-in provider.

    Anyone can make the server call the provider, so each use counts against the caller's address.
    """
    config, opened = _config(plane), token_limits.of(request.scope)
    opened.among.strangers.count(opened.address)
    module = await asyncio.to_thread(importlib.import_module, "sandboxd.api.oidc")
    provider: Provider = await asyncio.to_thread(module.Provider, config, plane.config.egress)
    return provider


class _SignIn(TypedDict):
    """A sign-in that is under way, sealed into a cookie."""

    state: str
    nonce: str
    code_verifier: str
    port: int | None
    challenge: str


class _Code(TypedDict):
    """A finished sign-in, sealed into the code that reaches the CLI."""

    user: str
    challenge: str


_Sealed = TypeVar("_Sealed", _SignIn, _Code)


def _key(plane: Plane, purpose: str) -> bytes:
    return hashlib.sha256(plane.signer.sign("session", purpose).encode()).digest()


def _seal(plane: Plane, purpose: str, facts: _SignIn | _Code) -> str:
    return seal(_key(plane, purpose), json.dumps(facts))


def _unseal(plane: Plane, purpose: str, sealed: str, seconds: int, shape: type[_Sealed]) -> _Sealed:
    if not (text := unseal(_key(plane, purpose), sealed, seconds)):
        raise Unauthorized("sign_in_expired", "this sign-in has expired or began elsewhere; start again")
    return shape(**json.loads(text))


def _redirect_uri(plane: Plane, request: Request) -> str:
    return f"{(plane.config.server.public_url or str(request.base_url)).rstrip('/')}{_PATH}/callback"


def _cookie(plane: Plane) -> str:
    return f"sandboxd_sign_in_{plane.installation}"


def _back(port: int | None, **result: str) -> RedirectResponse:
    place = f"http://127.0.0.1:{port}/?" if port else "/console/#"
    return RedirectResponse(place + urlencode(result), 303)


async def _mint(plane: Plane, request: Request, name: str, label: str) -> MintedToken:
    expires_at = time.time() + _config(plane).token_hours * 3600
    made = minted(*await plane.store.write(users.mint, name, label, expires_at))
    await admit(request, made.token)  # So that the audit log knows who it was.
    return made


@router.get("/auth/config", openapi_extra=_OPEN)
async def auth_config(plane: ThePlane) -> AuthConfig:
    return AuthConfig(oidc=plane.config.oidc is not None)


@router.get("/auth/login", status_code=303, response_class=RedirectResponse, openapi_extra=_OPEN)
async def begin_sign_in(
    plane: ThePlane,
    request: Request,
    port: Annotated[int | None, Query(ge=1024, le=65535, description="The CLI's, on 127.0.0.1.")] = None,
    challenge: Annotated[str, Query(max_length=64, description="The CLI's: see `/auth/token`.")] = "",
) -> RedirectResponse:
    """Sends a browser to the provider. It comes back to the console, or to the CLI's port with a `code`."""
    sessions.require_our_origin(request)
    provider, redirect_uri = await _provider(plane, request), _redirect_uri(plane, request)
    try:
        url, begun = await provider.begin(redirect_uri)
    except Problem as problem:
        return _back(port, error=problem.code, detail=problem.message)
    response = RedirectResponse(url, 303)
    sealed, secure = (
        _seal(plane, "begun", {**begun, "port": port, "challenge": challenge}),
        redirect_uri.startswith("https:"),
    )
    response.set_cookie(_cookie(plane), sealed, _SIGN_IN_SECONDS, path=_PATH, secure=secure, httponly=True)
    return response


@router.get("/auth/callback", include_in_schema=False)
async def sign_in(
    plane: ThePlane, request: Request, opened: TheOpenRequest, state: Word = "", code: Word = ""
) -> RedirectResponse:
    sessions.require_our_origin(request)
    config, port = _config(plane), None
    try:
        begun = _unseal(plane, "begun", request.cookies.get(_cookie(plane), ""), _SIGN_IN_SECONDS, _SignIn)
        port = begun["port"]
        if not code or not same(state, begun["state"]):
            raise Unauthorized("sign_in_failed", "the provider did not approve this sign-in; start again")
        claims = await (await _provider(plane, request)).finish(_redirect_uri(plane, request), code, begun)
        user = await oidc_users.enrol(plane.trees, plane.gateway, config, claims)
        if port:
            response = _back(port, code=_seal(plane, "code", {"user": user.id, "challenge": begun["challenge"]}))
        else:
            made = await _mint(plane, request, user.id, "console sign-in")
            opened.audited, opened.target, opened.facts = True, made.id, {"role": user.role}
            response = RedirectResponse(await sessions.ticket_path(plane, made.token), 303)
    except Problem as problem:
        response = _back(port, error=problem.code, **({"detail": problem.message} if port else {}))
    response.delete_cookie(_cookie(plane), _PATH)
    return response


@router.post("/auth/token", status_code=201, openapi_extra=_OPEN)
async def sign_in_cli(plane: ThePlane, request: Request, body: Exchange) -> MintedToken:
    """Turns the `code` that reached the CLI's port into a token, for the CLI that began the sign-in."""
    signed_in = _unseal(plane, "code", body.code, _CODE_SECONDS, _Code)
    if not same(identity.digest(body.verifier), signed_in["challenge"]):
        raise Unauthorized("sign_in_failed", "another `sandboxd login` began this sign-in; start again")
    return await _mint(plane, request, signed_in["user"], "sandboxd login")
