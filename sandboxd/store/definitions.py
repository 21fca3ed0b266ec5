"""Agent definitions as rows: a user's own, and the global ones where replicas share no disk."""

from base64 import b64decode, b64encode

from sandboxd.store import settings
from sandboxd.store.base import Tx


class RowFiles:
    """The files of one scope, within one transaction."""

    def __init__(self, tx: Tx, scope: str) -> None:
        self._tx = tx
        self._scope = f"agents:{scope}"
        self._files = {name: b64decode(str(data)) for name, data in settings.all_in(tx, self._scope).items()}

    def list(self) -> list[str]:
        return [*self._files]

    def read(self, name: str) -> bytes | None:
        return self._files.get(name)

    def write(self, name: str, data: bytes) -> None:
        settings.put(self._tx, self._scope, name, b64encode(data).decode())
        self._files[name] = data

    def remove(self, name: str) -> None:
        settings.put(self._tx, self._scope, name, None)
        self._files.pop(name, None)

    def path(self, name: str) -> str:
        return f"{self._scope}/{name}"
