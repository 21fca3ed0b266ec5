"""The toolbox: the runner's Python, git, Node and the harnesses, for an image that was not built FROM ours.

It is copied out of our image by `fill.py`, mounted read-only, and entered through `enter.sh`.
"""

import hashlib
from functools import cache
from pathlib import Path

from sandboxd.errors import Unavailable
from sandboxd.link import launch
from sandboxd.runtimes.toolbox.fill import PATH

__all__ = ["COMMAND", "NO_SHELL", "PATH", "PYTHON", "fill_command", "unfit", "version"]

COMMAND = ("/bin/sh", f"{PATH}/enter", *launch.COMMAND[1:])
"""What starts the loader in an image that has the toolbox mounted."""
PYTHON = f"{PATH}/bin/python3"
NO_SHELL = "it has no shell at /bin/sh; use a variant of it that is not distroless"


@cache
def fill_command() -> tuple[str, ...]:
    """What fills the folder at PATH, when it runs in our image."""
    fill, enter = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("fill.py", "enter.sh"))
    return ("/usr/bin/python3", "-IS", "-c", fill, enter)


def version() -> str:
    """Changes whenever the same image would give another toolbox."""
    return hashlib.sha256(repr(fill_command()).encode()).hexdigest()[:16]


def unfit(image: str, why: str) -> Unavailable:
    return Unavailable("bad_image", f"the image {image!r} cannot run a sandbox: {why}")
