"""The data directory: its lock, and the files through which the CLI on this machine finds the server."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandboxd.errors import Conflict, Invalid


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Lock the data directory against a second server.

    Two would both attach to its containers, and each get half of what they say.
    """
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (directory / "lock").open("a")
    except OSError as error:
        raise Invalid("data_dir", f"cannot use {directory} as the data directory: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict("data_dir", f"another server is using {directory}; stop it, or pass --data-dir") from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


def holder(directory: Path) -> str:
    """The process id of the server that last locked the directory."""
    return (directory / "lock").read_text().strip()


def admin_token(directory: Path) -> str:
    if given := os.environ.get("SANDBOXD_TOKEN", "").strip():
        return given
    path = directory / "token"
    if path.exists() and (stored := path.read_text(encoding="utf-8-sig").strip()):
        return stored
    path.touch(0o600)
    path.write_text(token := f"sbx_admin_{secrets.token_hex(24)}\n")
    return token.strip()
