"""Repositories for these tests: in memory, and on a disk."""

import hashlib
import json
import subprocess
from dataclasses import dataclass

from sandboxd.devcontainers import reading
from sandboxd.devcontainers.files import Entry, RepositoryFiles

CONFIG = ".devcontainer/devcontainer.json"


@dataclass
class LinkTo:
    target: str


def _bytes(content):
    content = content.target if isinstance(content, LinkTo) else content
    content = json.dumps(content) if isinstance(content, dict) else content
    return content.encode() if isinstance(content, str) else content


def in_memory(files):
    """`files` has each path's text, bytes, JSON object or `LinkTo`."""
    entries, blobs = {}, {}
    for path, content in files.items():
        data = _bytes(content)
        blobs[name := hashlib.sha1(data).hexdigest()] = data
        entries[path] = Entry("link" if isinstance(content, LinkTo) else "file", len(data), name)
    return RepositoryFiles(entries, lambda entry: blobs[entry.id])


def read(config, files=None, **variables):
    return reading.read(in_memory({CONFIG: config, **(files or {})}), "shop", variables)


def commit(folder, files):
    """Commits the files to the repository at `folder`, which is made if need be."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, LinkTo):
            (folder / path).symlink_to(content.target)
        else:
            (folder / path).write_bytes(_bytes(content))
            (folder / path).chmod(0o755 if path.endswith(".sh") else 0o644)
    script = "git init -qb main; git add -A; git -c user.name=test -c user.email=test@example.test commit -qm Change"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return str(folder)
