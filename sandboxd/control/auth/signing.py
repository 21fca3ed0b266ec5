"""Tokens that name one thing for one purpose. They are derived, so any replica can make or check one."""

import hmac
from typing import Literal

Purpose = Literal["thread", "link", "replica", "session"]


class Signer:
    def __init__(self, secret: str, exposed: "Signer | None" = None) -> None:
        self._secret = secret.encode()
        self.exposed = exposed
        """Release 0.1's signer, whose key is in backups. What it signed counts only from the right place."""

    def mac(self, purpose: Purpose, subject: str) -> str:
        return hmac.digest(self._secret, f"{purpose} {subject}".encode(errors="replace"), "sha256")[:20].hex()

    def sign(self, purpose: Purpose, subject: str) -> str:
        return f"sbx_{purpose}_{subject}_{self.mac(purpose, subject)}"

    def subject(self, purpose: Purpose, token: str) -> str | None:
        """What the token names, if it is genuine and for this purpose."""
        subject = token.removeprefix(f"sbx_{purpose}_").rpartition("_")[0]
        return subject if same(token, self.sign(purpose, subject)) else None


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
