"""What a repository holds beside its refs and files: reflogs, a merge or rebase under way, and idle submodules.

It travels in `private.tar`, under `.git/sandboxd/parts/<n>`, and is moved into part n's git folder at a restore.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import MARKS
from sandboxd.errors import Problem

PARKED = f"{MARKS}/parts"
_CONFLICTED = "conflicted-index"
_REFLOGS = ("logs/HEAD", "logs/refs/heads")
_UNDER_WAY = (
    *("MERGE_*", "AUTO_MERGE", "SQUASH_MSG", "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "BISECT_*"),
    *("rebase-merge", "rebase-apply", "sequencer", "refs/bisect", "refs/rewritten"),
)
_OBJECT_NAME = re.compile(rb"\b[0-9a-f]{7,40}\b")


@dataclass
class GitState:
    files: dict[str, str]
    """Where each file or folder is now, by its name in the git folder."""
    objects: list[str]
    """The commits and blobs that those files name."""


def capture(git: Git, scratch: str) -> GitState:
    folder = git.run("rev-parse", "--absolute-git-dir")
    names = [name for pattern in (*_REFLOGS, *_UNDER_WAY) for name in glob.glob(pattern, root_dir=folder)]
    files = {name: os.path.join(folder, name) for name in names}
    words = {word for path in files.values() for word in _object_names(path)}
    objects = _whole(git, sorted(set(git.present(f"{word}^{{commit}}" for word in words))))
    if git.ask("ls-files", "--unmerged"):  # No tree can hold such an index.
        entries = git.lines("ls-files", "-z", "--stage")
        files[_CONFLICTED] = os.path.join(scratch, _CONFLICTED)
        with open(files[_CONFLICTED], "wb") as file:
            file.write(os.fsencode("".join(f"{entry}\0" for entry in entries)))
        objects += git.present(entry.split(" ")[1] for entry in entries if not entry.startswith("160000"))
    return GitState(files | {os.path.relpath(path, folder): path for path in _idle_submodules(git, folder)}, objects)


def _object_names(path: str) -> Iterator[str]:
    inner = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    for name in filter(os.path.isfile, [path, *inner]):
        with open(name, "rb") as file:
            yield from (word.decode() for word in _OBJECT_NAME.findall(file.read()))


def _whole(git: Git, commits: list[str]) -> list[str]:
    """Those of the objects whose history is all there. A reflog may outlive what it names."""
    try:
        git.run("rev-list", "--quiet", "--objects", "--stdin", "--not", "--all", stdin=commits)
    except Problem:
        half = len(commits) // 2
        return _whole(git, commits[:half]) + _whole(git, commits[half:]) if half else []
    return commits


def _idle_submodules(git: Git, folder: str) -> Iterator[str]:
    """The git folders of submodules that are not checked out, and hold a commit that no remote has."""
    checked_out = filter(None, map(git.inner, git.submodules()))
    in_use = {os.path.realpath(inner.ask("rev-parse", "--absolute-git-dir") or "") for inner in checked_out}
    for path in _repositories(os.path.join(folder, "modules")):
        if os.path.realpath(path) not in in_use and _has_unpushed(path):
            yield path


def _repositories(modules: str) -> Iterator[str]:
    for path, folders, names in os.walk(modules):
        if "HEAD" in names and "objects" in folders:
            folders.clear()
            yield path


def _has_unpushed(path: str) -> bool:
    git = Git(path, GIT_DIR=path, GIT_WORK_TREE=path)  # Its own work tree may be gone.
    unpushed = git.ask("rev-list", "-1", "--all", "--reflog", "--not", "--remotes") != ""
    return unpushed or any(map(_has_unpushed, _repositories(os.path.join(path, "modules"))))


def remove(git: Git) -> None:
    """Deletes the reflogs, and all trace of a merge or rebase under way."""
    folder = git.run("rev-parse", "--absolute-git-dir")
    for name in (name for pattern in (*_REFLOGS, *_UNDER_WAY) for name in glob.glob(pattern, root_dir=folder)):
        path = os.path.join(folder, name)
        (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.remove)(path)


def remove_locks(git: Git) -> None:
    """Deletes the lock files that a killed git has left."""
    folder = git.run("rev-parse", "--absolute-git-dir")
    for pattern in ("*.lock", "refs/**/*.lock"):
        for name in glob.glob(pattern, root_dir=folder, recursive=True):
            os.remove(os.path.join(folder, name))


def put_back(git: Git, parked: str) -> None:
    """Moves what `capture` found from the folder `parked` into the repository."""
    if os.path.exists(index := os.path.join(parked, _CONFLICTED)):
        git.run("read-tree", "--empty")
        with open(index, "rb") as entries:
            git.run("update-index", "-z", "--index-info", stdin=entries)
        git.ask("update-index", "-q", "--refresh")
        os.remove(index)
    if os.path.isdir(parked):
        _move(parked, git.run("rev-parse", "--absolute-git-dir"))


def _move(source: str, target: str) -> None:
    """Moves a file or folder into place. Folders are merged, but a repository is replaced whole."""
    if os.path.isdir(source) and os.path.isdir(target) and not os.path.isdir(os.path.join(source, "objects/pack")):
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
        return
    if os.path.isdir(target):
        shutil.rmtree(target)
    os.replace(source, target)
