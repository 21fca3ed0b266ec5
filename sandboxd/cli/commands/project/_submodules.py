"""Proposes a repository's private submodules, which sandboxes reach only once an administrator has named them."""

import re
import shlex
import sys
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client import Client, Project
from sandboxd.errors import Invalid

if TYPE_CHECKING:
    from sandboxd.client.client import ProjectChanges, ProjectOptions

_SSH = re.compile(r"(?:(?:git\+)?ssh://(?:[\w.-]+@)?|[\w.-]+@)([\w.-]+)(?::[0-9]+/|[:/])([^#]+)(?:#.*)?")


def private(client: Client, settings: "ProjectOptions") -> list[dict[str, str]]:
    """The private submodules that the settings do not name. It fails if the server cannot read the repository."""
    body = {"repo": settings["repo"], "ref": settings.get("ref")}
    found = client.request("POST", "/repositories/check", body=body, repeatable=True, timeout=None)["submodules"]
    named = settings.get("submodules") or ()
    return [item for item in found if item["private"] and not any(_same(item["repo"], given) for given in named)]


def add_project(client: Client, settings: "ProjectOptions", proposed: list[dict[str, str]], *, yes: bool) -> Project:
    """Adds the project, with those of the `proposed` submodules that `yes` or a person at a terminal allows."""
    if proposed:
        terminal.note("These submodules are private. Every member of the project can read one that you allow:")
    allowed: list[str] = []
    left: list[str] = []
    for item in proposed:
        line = f"  {terminal.line(item['path'])}: {item['repo']}"
        if yes or not sys.stdin.isatty():
            terminal.note(line)
            agreed = yes
        else:
            agreed = inputs.ask(f"{line}. Allow it? [y/N]").lower() in ("y", "yes")
        (allowed if agreed else left).append(item["repo"])
    settings = settings | {"submodules": [*(settings.get("submodules") or ()), *allowed]}
    project = client.add_project(**settings)
    if left:
        options = "".join(f" --submodule {shlex.quote(repo)}" for repo in left)
        terminal.note(f"A checkout that needs one fails until you run: sandboxd project set {project.name}{options}")
    return project


def edits(named: list[str], added: list[str], removed: list[str]) -> "ProjectChanges":
    """The request's fields for `--read` and `--no-read`. An empty value clears the list."""
    if unknown := [given for given in removed if not any(_same(repo, given) for repo in named)]:
        raise Invalid(
            "usage", f"{unknown[0]} is not among the repositories that it reads: {', '.join(named) or 'none'}"
        )
    if "" in added:
        return {"submodules": [repo for repo in added if repo]}
    gone = [repo for repo in named if any(_same(repo, given) for given in removed)]
    return {"add_submodules": added, "remove_submodules": gone}


def _same(url: str, given: str) -> bool:
    """Whether `given` names this URL. It may be its SSH form, or only its end, as `owner/name` is."""
    if ssh := _SSH.fullmatch(given):
        return (urlsplit(url).hostname or "") == ssh[1].lower() and _same(url, ssh[2])
    whole, end = (text.lower().rstrip("/").removesuffix(".git") for text in (url, given))
    return whole == end or ("/" in end and whole.endswith(f"/{end.lstrip('/')}"))
