"""The files that set-up wrote where git sees them, such as a lock file. They are not work until someone edits them."""

import hashlib
import json
import os
import stat
from contextlib import suppress

from sandboxd.checkouts.git import Git

RECORD = ".git/sandboxd/setup-files"
_BEFORE = ".git/sandboxd/before-setup"


def note_before(git: Git) -> None:
    """Note which files hold work, before set-up runs."""
    _write(git, _BEFORE, {name: [] for name in set(changed(git)) - untouched(git)})


def note_after(git: Git) -> None:
    """Note what set-up has written since `note_before`."""
    paths = [os.path.join(git.root, path) for path in set(changed(git)) - _read(git, _BEFORE).keys()]
    _write(git, RECORD, {os.path.relpath(path, git.root): [_stamp(path), _digest(path)] for path in paths})


def untouched(git: Git) -> set[str]:
    """The paths that are still as set-up left them."""
    found = set()
    for name, facts in _read(git, RECORD).items():
        with suppress(OSError, ValueError, TypeError):
            (stamp, digest), path = facts, os.path.join(git.root, name)
            if _stamp(path) == stamp or _digest(path) == digest:
                found.add(name)
    return found


def written(git: Git) -> set[str]:
    """The untouched paths, less those that set-up deleted."""
    return {name for name in untouched(git) if os.path.lexists(os.path.join(git.root, name))}


def index_entries(git: Git) -> list[str]:
    """Input for `git update-index --index-info` that gives the untouched paths their present entries back."""
    if not (paths := untouched(git)):
        return []
    staged = [entry for entry in git.lines("ls-files", "-z", "--stage") if entry.partition("\t")[2] in paths]
    absent = paths - {entry.partition("\t")[2] for entry in staged}
    nothing = "0" * len(git.run("hash-object", "--stdin"))
    return [*(entry for entry in staged if " 0\t" in entry), *(f"0 {nothing}\t{path}" for path in absent)]


def changed(git: Git) -> list[str]:
    """The files that are not as in the index, less nested repositories and submodules."""
    listed = git.lines("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    paths = ((name, os.path.join(git.root, name)) for name in listed)
    return [name for name, path in paths if os.path.islink(path) or not os.path.isdir(path)]


def _stamp(path: str) -> str:
    try:
        facts = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return "deleted"
    return f"{facts.st_mode} {facts.st_size} {facts.st_mtime_ns}"


def _digest(path: str) -> str:
    if not os.path.lexists(path):
        return "deleted"
    if stat.S_ISLNK(mode := os.lstat(path).st_mode):
        return f"link {os.readlink(path)}"
    if not (stat.S_ISREG(mode) and os.access(path, os.R_OK)):
        return "unread"
    with open(path, "rb") as file:
        return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _read(git: Git, name: str) -> dict[str, list[str]]:
    with suppress(OSError, ValueError), open(os.path.join(git.root, name), "rb") as file:
        if isinstance(found := json.load(file), dict):
            return found
    return {}


def _write(git: Git, name: str, content: dict[str, list[str]]) -> None:
    with suppress(FileNotFoundError), open(os.path.join(git.root, name), "w") as file:
        json.dump(content, file)
