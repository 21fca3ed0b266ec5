"""Encrypts a deleted sandbox's home folders if its project has secrets, since harnesses keep what they saw unmasked."""

import hmac
import logging
import os
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from itertools import count

from sandboxd.control.auth import keys
from sandboxd.control.auth.vault import Vault
from sandboxd.errors import Conflict
from sandboxd.link.remote import Sink
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import secrets as stored_secrets

logger = logging.getLogger(__name__)

_MAGIC = b"sandboxd sealed 1\n"
"""Then a salt, and then each piece as its length in four bytes and its AES-GCM ciphertext."""
_SALT = 16


def _key(vault: Vault, salt: bytes) -> bytes:
    key = keys.secrets_key(vault.data_dir, shared=vault.store.shared)
    return hmac.digest(key.encode(), b"homes " + salt, "sha256")


async def sealing(vault: Vault, sandbox: Sandbox, into: Sink) -> Sink:
    """A sink that writes to `into`, encrypted if need be."""
    key, salt = None, os.urandom(_SALT)
    held = await vault.store.read(stored_secrets.of_project, sandbox.project_id) if sandbox.project_id else ()
    if held:
        with suppress(Conflict):  # A missing key must not keep work from being saved.
            key = _key(vault, salt)
    if key is None:
        return into
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher, numbers = AESGCM(key), count()

    async def write(data: bytes) -> None:
        sealed = cipher.encrypt(next(numbers).to_bytes(12), data, None)
        await into(len(sealed).to_bytes(4) + sealed)

    await into(_MAGIC + salt)
    return write


class _Reader:
    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks, self._buffer = aiter(chunks), bytearray()

    async def take(self, size: int) -> bytes:
        """Read `size` bytes, or fewer at the end."""
        while len(self._buffer) < size and (chunk := await anext(self._chunks, None)) is not None:
            self._buffer += chunk
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken


async def opened(vault: Vault, sandbox: Sandbox, stored: AsyncIterable[bytes]) -> AsyncIterator[bytes] | None:
    """Decrypt what was written to `sealing`. None if its key is gone, which must not block the sandbox for ever."""
    reader = _Reader(stored)
    head = await reader.take(len(_MAGIC))
    pieces = _decrypted(vault, reader) if head == _MAGIC else _plain(head, reader)
    if (first := await anext(pieces, None)) is None:
        logger.warning("sandbox %s starts without its conversations, which another key encrypted", sandbox.id)
        return None

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    return whole()


async def _plain(head: bytes, reader: _Reader) -> AsyncIterator[bytes]:
    yield head
    while piece := await reader.take(2**18):
        yield piece


async def _decrypted(vault: Vault, reader: _Reader) -> AsyncIterator[bytes]:
    """Yield the decrypted pieces, up to one that does not open. Whoever unpacks them then finds them cut short."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher, numbers = AESGCM(_key(vault, await reader.take(_SALT))), count()
    with suppress(InvalidTag):
        while size := int.from_bytes(await reader.take(4)):
            yield cipher.decrypt(next(numbers).to_bytes(12), await reader.take(size), None)
