"""Reads the files that are to go with a message."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable

from sandboxd.errors import Invalid, TooLarge

File = str | os.PathLike[str] | tuple[str, bytes]
"""A path, or a name and the content."""

_MOST_READ = 256 * 2**20
"""No server takes more in one request, so a larger file is refused without being read whole."""


def encoded(files: Iterable[File]) -> list[dict[str, str]]:
    """The `attachments` of a request."""
    if isinstance(files, str | os.PathLike):
        files = [files]
    named = (file if isinstance(file, tuple) else _read(os.fspath(file)) for file in files)
    return [{"name": name, "data": base64.b64encode(content).decode()} for name, content in named]


def _read(path: str) -> tuple[str, bytes]:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > _MOST_READ or len(content := file.read(_MOST_READ + 1)) > _MOST_READ:
                raise TooLarge("too_large", f"{path} is too large to attach; copy it with `sandboxd sandbox cp`")
    except OSError as error:
        raise Invalid("file", f"cannot attach {path}: {error.strerror}") from error
    return os.fsencode(os.path.basename(path)).decode(errors="replace"), content
