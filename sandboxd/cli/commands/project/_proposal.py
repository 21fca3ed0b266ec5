"""Gets the settings that a repository's files suggest, for `init` and `project add --detect`."""

import os
import stat
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sandboxd.cli.output import terminal
from sandboxd.client import Client

if TYPE_CHECKING:
    from typing import TypedDict

    from sandboxd.client.records import ServiceOptions

    class Proposal(TypedDict):
        setup: str | None
        image: str | None
        services: dict[str, ServiceOptions]
        hosts: list[str]
        notes: list[str]


def nothing() -> "Proposal":
    return {"setup": None, "image": None, "services": {}, "hosts": [], "notes": []}


def from_server(client: Client, repo: str) -> "Proposal":
    """What the repository's default branch suggests."""
    return _told(client.request("POST", "/repositories/propose", body={"repo": repo}, repeatable=True, timeout=None))


def from_checkout(root: Path) -> "Proposal":
    """What a checkout suggests. Ignored files are not read, so a private `.env` stays out of the project."""
    from sandboxd.devcontainers.files import Entry, RepositoryFiles
    from sandboxd.devcontainers.proposal import propose

    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    entries = {}
    for path in os.fsdecode(subprocess.run(command, cwd=root, capture_output=True).stdout).split("\0")[:-1]:
        facts = os.lstat(root / path) if os.path.lexists(root / path) else None
        if facts and (stat.S_ISLNK(facts.st_mode) or stat.S_ISREG(facts.st_mode)):
            entries[path] = Entry("link" if stat.S_ISLNK(facts.st_mode) else "file", facts.st_size, path)

    def read(entry: Entry) -> bytes:
        return os.fsencode(os.readlink(root / entry.id)) if entry.kind == "link" else (root / entry.id).read_bytes()

    return _told(cast("Proposal", asdict(propose(RepositoryFiles(entries, read), root.name))))


def _told(proposal: "Proposal") -> "Proposal":
    for note in proposal["notes"]:
        terminal.note(terminal.line(note))
    return proposal
