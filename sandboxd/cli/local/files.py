"""Changes to a person's own files."""

import os
import tempfile
from pathlib import Path


def replace(path: Path, content: bytes, *, private: bool = False) -> None:
    """Writes the whole file or nothing. A link stays a link and a mode stays; a new or `private` file gets 0600."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        if path.exists() and not private:
            os.chmod(draft, path.stat().st_mode)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
