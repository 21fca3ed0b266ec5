"""Brings a snapshot's objects into a repository, and in a sandbox its files and refs too."""

import hashlib
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import IO

from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import (
    MARKS,
    PRIVATE,
    START,
    Base,
    Part,
    base_of,
    base_pack_of,
    extract,
    gitstate,
    lfs_of,
    pack_of,
)
from sandboxd.checkouts.snapshot.packing import plain_folder
from sandboxd.errors import Conflict, Invalid

_ALL_BRANCHES = "+refs/heads/*:refs/remotes/origin/*"


def take_objects(git: Git, folder: str, number: int, part: Part, remote: str = "origin", *, own: bool = False) -> None:
    """Copies a snapshot's objects into a repository.

    It changes no branch and no file of the work tree. A sandbox's `own` objects come back as they were, odd or not.
    """
    if base := base_of(folder, number):
        _take_base(git, folder, number, base, own)
    if missing := set(part.needs) - set(git.present(part.needs)):
        fetch = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--", remote)
        if git.ask(*fetch, *missing) is None:
            git.ask(*fetch)  # not every server gives out a commit by its id
        if missing := missing - set(git.present(missing)):
            raise Conflict("missing_base", f"the work builds on {min(missing)[:12]}, which {remote} does not give")
    _take_pack(git, pack_of(folder, number), strict=not own)
    _take_lfs(git, folder, part.lfs)


def _take_base(git: Git, folder: str, number: int, base: Base, own: bool) -> None:
    if ends := [sha for sha in base.shallow if not git.present([sha])]:
        with open(git.path("shallow"), "a") as file:
            file.writelines(f"{sha}\n" for sha in ends)
    if base.commits:
        _take_pack(git, base_pack_of(folder, number), strict=False)  # as a clone would: old history is often odd
    if own and base.path:  # By these, the next save knows what is not the thread's work.
        git.run("update-ref", "--stdin", stdin=(f"update refs/remotes/saved/{sha} {sha}" for sha in base.commits))
    _take_lfs(git, folder, base.lfs)


def _take_pack(git: Git, path: str, *, strict: bool) -> None:
    if os.path.exists(path) and os.path.getsize(path) > 32:  # more than a header and a checksum
        with open(path, "rb") as pack:
            git.run("index-pack", "--stdin", *(["--strict"] if strict else []), stdin=pack)


def _take_lfs(git: Git, folder: str, oids: list[str]) -> None:
    for oid in oids:
        with open(lfs_of(folder, oid), "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != oid:
                raise Invalid("bad_work", f"the content of the LFS object {oid} does not match its name")
        if not os.path.exists(target := git.lfs_object(oid)):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(shutil.copyfile(lfs_of(folder, oid), f"{target}.part"), target)


def lacking(root: str, bases: list[Base]) -> list[Base]:
    """As much of each base as the workspace does not hold."""
    found = []
    for base in bases:
        if git := Git(root).inner(base.path):
            commits = sorted(set(base.commits) - set(git.present(base.commits)))
            lfs = [oid for oid in base.lfs if not os.path.exists(git.lfs_object(oid))]
            base = replace(base, commits=commits, lfs=lfs)
        found.append(base)
    return found


def apply(root: str, source: IO[bytes], *, carry: bool, offline: bool = False) -> None:
    """Makes a sandbox's workspace what the snapshot shows. Carried work lands on the branch that is checked out.

    If `offline`, no submodule is cloned: each comes from its base.
    """
    if carry and Git(root).commit(START):
        return
    with tempfile.TemporaryDirectory() as folder:
        apply_extracted(root, folder, extract(source, folder), carry=carry, offline=offline)


def apply_extracted(root: str, folder: str, parts: list[Part], *, carry: bool, offline: bool) -> None:
    top = Git(root)
    if not parts[0].repository:
        git = top.inner("") or plain_folder(root, folder)
        take_objects(git, folder, 0, parts[0], own=not carry)
        git.run("read-tree", "--reset", "-u", parts[0].files)
    paths = {os.path.join(root, part.path) for part in parts}
    repositories: dict[int, Git] = {}
    for number, part in enumerate(parts):
        if part.repository:
            git = repositories[number] = _repository(top, part.path)
            take_objects(git, folder, number, part, own=not carry)
            if not carry:
                _close_submodules(git, paths)
            _apply(git, part, carry and not part.path)
            if not offline:
                _open_submodules(git, None if carry else paths)
    if not carry:
        _restore_private(root, folder, repositories)
    _mark(root, "files", parts[0].files)
    if start := parts[0].files if carry else parts[0].start:
        top.ask("update-ref", START, start)


def _close_submodules(git: Git, wanted: set[str]) -> None:
    """Empties the submodules that the base has checked out, and the saved workspace had not."""
    for path in git.submodules():
        if git.inner(path) and os.path.join(git.root, path) not in wanted:
            git.ask("--literal-pathspecs", "submodule", "-q", "deinit", "-f", "--", path)


def _open_submodules(git: Git, wanted: set[str] | None) -> None:
    """Checks out the `wanted` submodules, or all of them.

    One whose commit is unpushed, or whose remote is gone, fails here. Its own part then makes it.
    """
    for path in git.submodules() if os.path.exists(os.path.join(git.root, ".gitmodules")) else ():
        if wanted is None:
            git.ask("submodule", "-q", "update", "--init", "--recursive", "--", path)
        elif os.path.join(git.root, path) in wanted and not git.inner(path):
            git.ask("submodule", "-q", "update", "--init", "--", path)


def _restore_private(root: str, folder: str, repositories: dict[int, Git]) -> None:
    if os.path.exists(os.path.join(folder, PRIVATE)):
        with tarfile.open(os.path.join(folder, PRIVATE)) as private:
            private.extraction_filter = _make_way  # its own files, back in its own sandbox
            private.extractall(root)
    for git in repositories.values():
        for path in filter(git.inner, git.submodules()):
            if os.path.isdir(os.path.join(git.root, path, ".git")):  # made here, so it has no remote yet
                for action in ("init", "sync", "absorbgitdirs"):
                    git.ask("submodule", "-q", action, "--", path)
                Git(os.path.join(git.root, path)).ask("config", "remote.origin.fetch", _ALL_BRANCHES)
    for number, git in repositories.items():
        gitstate.put_back(git, os.path.join(root, gitstate.PARKED, str(number)))
    shutil.rmtree(os.path.join(root, gitstate.PARKED), ignore_errors=True)


def _make_way(member: tarfile.TarInfo, root: str) -> tarfile.TarInfo:
    """Removes the file that a member replaces, which may be read-only, a link, or a running program."""
    if member.isfile():
        with suppress(OSError):
            os.remove(os.path.join(root, member.name))
    return member


def _repository(top: Git, path: str) -> Git:
    if not top.inner(path):  # a submodule that never reached a remote, or a workspace with no project
        top.run("init", "-q", "--", path or ".")
    return Git(os.path.join(top.root, path))


def _apply(git: Git, part: Part, keep_branch: bool) -> None:
    git.ask("update-index", "-q", "--refresh")
    if part.path or git.ask("read-tree", "-m", "-u", "HEAD", part.files) is None:
        git.run("read-tree", "--reset", "-u", part.files)
        _mark(git.root, "setup", "")  # what set-up changed in tracked files is gone

    if not keep_branch and (placed := git.ask("symbolic-ref", "-q", "HEAD")) and placed not in part.refs:
        git.run("update-ref", "-d", placed)  # the thread had renamed or deleted it
    for name in git.lines("for-each-ref", "--format=%(refname)", "refs/heads") if part.refs else ():
        if any(saved.startswith(f"{name}/") or name.startswith(f"{saved}/") for saved in part.refs):
            git.run("update-ref", "-d", name)  # the checkout's `main` leaves no room for a saved `main/idea`
    git.run("update-ref", "--stdin", stdin=(f"update {name} {sha}" for name, sha in part.refs.items()))
    if part.branch and not keep_branch:
        git.run("symbolic-ref", "HEAD", part.branch)
    if part.head:
        git.run("update-ref", *([] if part.branch or keep_branch else ["--no-deref"]), "HEAD", part.head)
    if part.stash:
        git.run("stash", "clear")
    for sha, message in reversed(part.stash):
        git.run("stash", "store", "-m", message, sha)
    git.run("read-tree", "--reset", part.index or part.head or "--empty")


def _mark(root: str, name: str, text: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), open(os.path.join(root, MARKS, name), "w") as file:
        file.write(text and f"{text}\n")
