"""Puts a snapshot in the place of what a workspace holds. After an interruption it can simply be run again."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from sandboxd.checkouts import merging, setup_files
from sandboxd.checkouts.checkpoints import MOST_FROM_SETUP
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import Part, applying, extract, gitstate, packing
from sandboxd.errors import Problem


def rewind(root: str, source: IO[bytes]) -> None:
    """Make the files and the git state those of the snapshot. A file that either state ignores is left alone."""
    with tempfile.TemporaryDirectory() as folder:
        parts = extract(source, folder)
        plain = packing.plain_folder(root, folder)  # The one that applying uses, so it sees a tree made here.
        if not parts[0].repository:
            os.makedirs(plain.path("info"))
            with suppress(OSError):  # What the repository ignores is in no checkpoint.
                shutil.copyfile(os.path.join(root, ".git/info/exclude"), plain.path("info/exclude"))
            _remove(os.path.join(root, ".git"))
        for number, part in enumerate(parts):
            if (git := Git(root).inner(part.path)) or not part.path:
                _clear(git or plain, folder, number, part)
        applying.apply_extracted(root, folder, parts, carry=False, offline=True)


def _clear(git: Git, folder: str, number: int, part: Part) -> None:
    """Give a repository the part's files, and take away all that applying the part would not replace."""
    applying.take_objects(git, folder, number, part, own=True)
    gitstate.remove_locks(git)
    packing.uncover(git)
    submodules = git.submodules()
    nested = packing.nested_repositories(git, packing.stage_all(git))
    present, wanted = set(git.lines("ls-files", "-z")), set(git.lines("ls-tree", "-r", "-z", "--name-only", part.files))
    from_setup = setup_files.written(git)
    if blocked := _blocked(git, present | from_setup, wanted):
        part.files = _without(git.using(GIT_INDEX_FILE=os.path.join(folder, f"{number}.index")), part.files, blocked)
    if len(from_setup) <= MOST_FROM_SETUP:  # The snapshot brings back those that it had.
        present |= from_setup
    later = present - wanted
    git.run("update-index", "--force-remove", "-z", "--stdin", stdin=later)
    for path in nested:
        _remove(os.path.join(git.root, path, ".git"))
    for path in later:
        if path in submodules:
            _remove_submodule(git, path)
        elif os.path.basename(path) in (".gitignore", ".gitattributes"):
            _remove(os.path.join(git.root, path))
    git.run("read-tree", "--reset", "-u", part.files)

    # Only now do the earlier ignore rules hold.
    real = os.path.realpath(git.root)
    later = {path for path in later if _is_own_file(real, path)}
    for path in later - _ignored(git, later):
        _remove(os.path.join(real, path))
    for path in list(packing.empty_folders(git)):
        _remove(os.path.join(real, path.rstrip("/")))

    gitstate.remove(git)
    git.run("stash", "clear")
    made = packing.own_refs(git).keys() - part.refs.keys()
    git.run("update-ref", "--no-deref", "--stdin", stdin=(f"delete {name}" for name in made))


def _remove_submodule(above: Git, path: str) -> None:
    """Remove a submodule but for the files that it ignores, which no checkpoint holds."""
    if os.path.islink(os.path.join(above.root, path)) or not (git := above.inner(path)):
        return
    for inner in (submodules := git.submodules()):
        _remove_submodule(git, inner)
    real = os.path.realpath(git.root)
    names = set(git.lines("ls-files", "-z", "-c", "-o", "--exclude-standard")) - set(submodules)
    for name in (".git", *(name for name in names if name.endswith("/") or _is_own_file(real, name))):
        _remove(os.path.join(real, name))


def _blocked(git: Git, present: set[str], wanted: set[str]) -> set[str]:
    """The wanted paths whose place an ignored file has taken. No checkpoint holds it, so no undo could give it back."""
    changes = dict.fromkeys(wanted, "A") | dict.fromkeys(present, "D")
    if not (ignored := _ignored(git, set(merging.in_the_way(git.root, changes)))):
        return set()
    taken = {above for path in ignored for above in _lineage(path)}
    return {path for path in wanted - present if path in taken or not ignored.isdisjoint(_lineage(path))}


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = os.path.dirname(path)


def _without(git: Git, commit: str, paths: set[str]) -> str:
    git.run("read-tree", commit)
    git.run("update-index", "--force-remove", "-z", "--stdin", stdin=paths)
    return git.run("write-tree")


def _ignored(git: Git, paths: set[str]) -> set[str]:
    with suppress(Problem):  # It fails if none is ignored.
        return set(git.lines("check-ignore", "--no-index", "-z", "--stdin", stdin=paths))
    return set()


def _is_own_file(root: str, name: str) -> bool:
    """False if a folder of the snapshot has taken the path, or one of its links now leads it elsewhere."""
    path = os.path.join(root, name)
    if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
        return False
    return os.path.islink(path) or not os.path.isdir(path)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.remove(path)
