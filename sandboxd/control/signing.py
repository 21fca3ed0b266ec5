"""Tokens that name one thing for one purpose. They are derived, so any replica can make or check one."""

import hmac
from typing import Literal

Purpose = Literal["thread", "link", "exec", "replica", "session"]


class Signer:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def sign(self, purpose: Purpose, subject: str) -> str:
        mac = hmac.digest(self._secret, f"{purpose} {subject}".encode(errors="replace"), "sha256")
        return f"sbx_{purpose}_{subject}_{mac[:20].hex()}"

    def subject(self, purpose: Purpose, token: str) -> str | None:
        """What the token names, if it is genuine and for this purpose."""
        subject = token.removeprefix(f"sbx_{purpose}_").rpartition("_")[0]
        return subject if same(token, self.sign(purpose, subject)) else None


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
