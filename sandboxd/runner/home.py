"""The one home folder of a sandbox, and the private views of it that some threads get."""

import os
from contextlib import suppress
from pathlib import Path

from sandboxd.runner.settings import Settings

_RESTORE_PATH = 'PATH="${SANDBOXD_PATH:+$SANDBOXD_PATH:}$PATH" # /etc/profile resets it\n'
_OWN_FOLDERS = (".cache", ".config", ".local", ".local/share", ".local/state")
"""Programs add folders of their own to these."""


def prepare(settings: Settings, *, after_setup: bool = False) -> None:
    """Make the home folder, and mark the time from which its changes are the threads' own, which are saved."""
    if not settings.home.exists():
        settings.home.mkdir()
        if (earlier := settings.homes / "exec").is_dir():  # Set-up's and `exec`'s, from before homes were shared.
            link_into(settings.home, earlier)
    _keep_path_in_login_shells(settings.home)
    mark = settings.spool / "home-since"
    with suppress(OSError):
        if after_setup or not mark.exists():
            mark.touch()


def _keep_path_in_login_shells(home: Path) -> None:
    """Start each file that a login shell may read with a line that brings `PATH` back."""
    for name in (".profile", ".bash_profile", ".bash_login"):
        with suppress(OSError):  # a full disk must not keep the runner from starting
            path = home / name
            if path.exists() or name == ".profile":
                text = path.read_bytes() if path.exists() else b""
                if _RESTORE_PATH.encode() not in text and not path.is_symlink():
                    path.write_bytes(_RESTORE_PATH.encode() + text)


def link_into(view: Path, home: Path) -> None:
    """Give `view` a link to everything in `home` that it lacks. What is added to the view stays in the view."""
    for folder in ("", *_OWN_FOLDERS):
        with suppress(OSError):
            (view / folder).mkdir(exist_ok=True)
            for name in os.listdir(home / folder):
                if (path := os.path.join(folder, name)) not in _OWN_FOLDERS and not os.path.lexists(view / path):
                    (view / path).symlink_to(home / path)
