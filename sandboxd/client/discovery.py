"""Finds the server and the token when the caller names neither."""

import json
import os

DEFAULT_URL = "http://127.0.0.1:7420"


def data_dir() -> str:
    """Where a server on this machine keeps its data by default, and where `sandboxd login` keeps its token."""
    if chosen := os.environ.get("SANDBOXD_DATA_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    import platformdirs  # Not reached in a sandbox, where the environment names the server.

    return platformdirs.user_data_dir("sandboxd")


def login_file() -> str:
    return os.path.join(data_dir(), "login.json")


def find(url: str | None = None, token: str | None = None) -> tuple[str, str | None]:
    """The URL and the token: from the arguments, the environment, the saved login or the local server, in that order.

    A stored token goes only to the server that it was stored for.
    """
    url = (url or os.environ.get("SANDBOXD_URL", "")).strip().rstrip("/")
    token = (token or os.environ.get("SANDBOXD_TOKEN", "")).strip()
    if url and token:
        return url, token
    for stored_url, stored_token in _stored():
        if url.replace("//localhost:", "//127.0.0.1:") in ("", stored_url) or url == stored_url:
            return stored_url, token or stored_token
    return url, token or None


def local() -> tuple[str, str | None]:
    """The URL and the token that a server left in the data directory."""
    directory = data_dir()
    return (_read(os.path.join(directory, "url")) or DEFAULT_URL).rstrip("/"), _read(os.path.join(directory, "token"))


def _stored() -> list[tuple[str, str | None]]:
    if login := _read(login_file()):
        saved = json.loads(login)
        return [(saved["url"], saved["token"]), local()]
    return [local()]


def _read(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read().strip() or None
    except FileNotFoundError:
        return None
