"""Stores the console's sessions and tickets. Each is a token, encrypted with a secret that is not stored."""

import hmac

from sandboxd.control.auth.identity import Authenticator
from sandboxd.control.auth.sealing import seal, unseal
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store.accounts import sessions
from sandboxd.store.base import Store


def _derive(secret: str, purpose: bytes) -> bytes:
    return hmac.digest(secret.encode(errors="replace"), purpose, "sha256")


def digest(secret: str) -> str:
    return _derive(secret, b"find").hex()


def _opened(secret: str, sealed: str | None) -> str | None:
    return sealed and unseal(_derive(secret, b"seal"), sealed)


def require_console_user(who: Principal) -> None:
    access.require_person(who, "use the console")


async def keep(store: Store, authenticator: Authenticator, secret: str, token: str, seconds: float) -> None:
    """Store a person's token under `secret`, for that many seconds."""
    access.require_person(await authenticator.authenticate(token), "sign in to the console")
    await store.write(sessions.add, digest(secret), seal(_derive(secret, b"seal"), token), seconds)


async def token_of(store: Store, secret: str) -> str | None:
    return _opened(secret, await store.read(sessions.find, digest(secret)))


async def is_open(store: Store, session_digest: str) -> bool:
    return bool(await store.read(sessions.find, session_digest))


async def take(store: Store, secret: str) -> str | None:
    """Return the token stored under `secret` and delete it, so that the secret works only once."""
    if not await is_open(store, digest(secret)):  # So that a guess costs no write.
        return None
    return _opened(secret, await store.write(sessions.take, digest(secret)))


async def end(store: Store, secret: str) -> None:
    if await is_open(store, digest(secret)):
        await store.write(sessions.end, digest(secret))
