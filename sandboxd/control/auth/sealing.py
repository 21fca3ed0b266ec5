"""Authenticated encryption of small texts. `cryptography` takes megabytes, so it is loaded at the first use."""

import base64


def seal(key: bytes, text: str) -> str:
    """Encrypt a text. `key` is 32 random bytes. The result is safe in a URL or a cookie."""
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(key)).encrypt(text.encode()).decode().rstrip("=")


def unseal(key: bytes, sealed: str, seconds: int | None = None) -> str | None:
    """Decrypt a text. None unless it was sealed with this key, at most `seconds` ago."""
    from cryptography.fernet import Fernet, InvalidToken

    padded = sealed + "=" * (-len(sealed) % 4)
    try:
        return Fernet(base64.urlsafe_b64encode(key)).decrypt(padded.encode("ascii", "replace"), seconds).decode()
    except InvalidToken:
        return None
