"""The server's keys. Neither can be had from the database or from a backup of it."""

import asyncio
import hashlib
import hmac
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sandboxd.config.base import read_secret
from sandboxd.control.auth.signing import Signer, same
from sandboxd.errors import Conflict
from sandboxd.rules.sandboxes import liveness
from sandboxd.store import replicas, settings
from sandboxd.store.base import Store, Tx

logger = logging.getLogger(__name__)

KEY_VARIABLE = "SANDBOXD_SECRETS_KEY"
KEY_FILE = "secrets.key"
_SIGNING_KEY = "signing_key"
_EXPOSED_KEY = "secret"
"""What release 0.1 signed with, and stored as it is."""
_PATIENCE_SECONDS = 15  # A replica that was killed counts as alive for a while.


def secrets_key(data_dir: Path, *, shared: bool) -> str:
    """The key that encrypts project secrets. With a database that is not `shared`, it is made at the first use."""
    if key := read_secret(KEY_VARIABLE, None):
        if len(key) < 32:
            raise Conflict("secrets_key", f"{KEY_VARIABLE} is under 32 characters; make it with `openssl rand -hex 32`")
        return key
    if shared:  # A replica's data directory is its own, and may not outlast it.
        fix = f"give every replica the same {KEY_VARIABLE}, made with `openssl rand -hex 32`"
        raise Conflict("secrets_key", f"project secrets on PostgreSQL need a key; {fix}")
    path = data_dir / KEY_FILE
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=data_dir) as draft, suppress(FileExistsError):
            print(os.urandom(32).hex(), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if not (key := read_secret(None, path)):
        raise Conflict("secrets_key", f"{path} is empty; restore it, or remove it and set each secret again")
    return key


async def load_signer(store: Store, data_dir: Path, admin_token: str) -> Signer:
    """The installation's signing key, made at the first start.

    It is stored wrapped with the secrets' key, or with the administrator's token where there is none. So it stays
    the same, and running sandboxes keep their credentials, when an installation moves from one to the other.
    """
    openers = [*_secrets_keys(data_dir, store.shared), admin_token]
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not (signer := await store.write(_load, openers, store.shared)):
        if time.monotonic() > give_up:
            fix = f"give every replica the same {KEY_VARIABLE}, or without one the same SANDBOXD_TOKEN"
            raise Conflict("secrets_key", f"other replicas run with another key; {fix}. To change it, stop them first")
        await asyncio.sleep(0.5)
    return signer


def _secrets_keys(data_dir: Path, shared: bool) -> Iterator[str]:
    with suppress(Conflict):  # Whoever sets or uses a secret is told.
        yield secrets_key(data_dir, shared=shared)
    if (data_dir / KEY_FILE).exists() and (earlier := read_secret(None, data_dir / KEY_FILE)) and not shared:
        yield earlier


def _load(tx: Tx, openers: list[str], shared: bool) -> Signer | None:
    """Unwrap the stored signing key, or make one. None if it does not open, and other replicas are using it."""
    settings.lock_installation(tx)
    stored = settings.get(tx, settings.SYSTEM, _SIGNING_KEY)
    opened = ((opener, _unwrap(stored, opener)) for opener in openers) if stored else ()
    opener, key = next((pair for pair in opened if pair[1]), (None, None))
    if stored and not key:
        if shared and liveness.any_beating(replicas.last_beats(tx), replicas.now(tx)):
            return None
        logger.warning(
            "the signing key was stored under another secrets' key or token, so a new one is made; "
            "stop the threads that were running, and run `sandboxd host` again on each machine"
        )
    key = key or os.urandom(32)
    if opener != openers[0]:
        settings.put(tx, settings.SYSTEM, _SIGNING_KEY, _wrap(key, openers[0]))
    exposed = settings.get(tx, settings.SYSTEM, _EXPOSED_KEY)
    return Signer(key.hex(), exposed=Signer(exposed) if exposed else None)


def _padded(key: bytes, opener: str, salt: bytes) -> bytes:
    """Wraps a key, or unwraps it. scrypt makes it slow to guess a token that a person chose."""
    pad = hashlib.scrypt(opener.encode(errors="replace"), salt=salt, n=2**14, r=8, p=1, dklen=len(key))
    return bytes(a ^ b for a, b in zip(key, pad, strict=True))


def _check(key: bytes) -> str:
    return hmac.digest(key, b"check", "sha256").hex()


def _wrap(key: bytes, opener: str) -> dict[str, str]:
    salt = os.urandom(16)
    return {"salt": salt.hex(), "wrapped": _padded(key, opener, salt).hex(), "check": _check(key)}


def _unwrap(stored: dict[str, str], opener: str) -> bytes | None:
    key = _padded(bytes.fromhex(stored["wrapped"]), opener, bytes.fromhex(stored["salt"]))
    return key if same(_check(key), stored["check"]) else None
