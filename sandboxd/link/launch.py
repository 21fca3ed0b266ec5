"""The command and environment that start a sandbox's loader."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypedDict

USER = 1000
"""The uid and gid of everything in a container."""
ROOT = "/sandbox"
"""Where a container's one volume is mounted. The image links /workspace and /tmp into it."""
COMMAND = ("python3", "-IS", "-X", "utf8", "-c", "import os; exec(os.environ['SANDBOXD_LOADER'])", "sandboxd-runner")
CREDENTIAL = "SANDBOXD_CREDENTIAL"
"""The variable that a runtime adds to `environment`, so that it can come from a secret store."""


class Options(TypedDict):
    """What the loader finds in SANDBOXD_LINK."""

    url: str | None
    ca: str | None
    proxy: str | None
    root: str
    workspace: str | None
    folders: Sequence[str]
    bypass_permissions: bool
    relayed: bool


def environment(
    *,
    url: str | None = None,
    ca: str | None = None,
    proxy: str | None = None,
    root: str = ROOT,
    folders: Sequence[str] | None = None,
    bypass_permissions: bool = False,
    relayed: bool = False,
) -> dict[str, str]:
    """Without a `url` the link is standard input and output. With `folders` the sandbox is someone's own machine.

    `ca` is the path, inside the sandbox, of a PEM file with further authorities to trust. If `relayed`, only the
    first link is standard input and output, and later ones come through `exec_relay`.
    """
    isolated = folders is None
    options: Options = {
        "url": url,
        "ca": ca,
        "proxy": proxy,
        "root": root,
        "workspace": "/workspace" if isolated else None,
        "folders": folders or [],
        "bypass_permissions": isolated or bypass_permissions,
        "relayed": relayed,
    }
    return {"SANDBOXD_LOADER": _loader(), "SANDBOXD_LINK": json.dumps(options)}


def dial_url(server: str, sandbox_id: str) -> str:
    """What that sandbox dials, given the control plane's http or https URL."""
    return f"{server.rstrip('/')}/v1/links/{sandbox_id}"


@cache
def _loader() -> str:
    return Path(__file__).with_name("loader.py").read_text(encoding="utf-8")
