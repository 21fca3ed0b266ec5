"""Brings a snapshot's objects into a repository, and in a sandbox its files and refs too."""

import hashlib
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from typing import IO

from sandboxd.client.git import Git
from sandboxd.client.snapshot import MARKS, PRIVATE, START, Part, extract, lfs_of, pack_of
from sandboxd.client.snapshot.packing import plain_folder
from sandboxd.errors import Conflict, Invalid


def take_objects(git: Git, folder: str, number: int, part: Part, remote: str = "origin") -> None:
    """Changes no ref and no file of the work tree."""
    if missing := set(part.needs) - set(git.present(part.needs)):
        fetch = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--", remote)
        if git.ask(*fetch, *missing) is None:
            git.run(*fetch)  # not every server gives out a commit by its id
        if missing := missing - set(git.present(missing)):
            raise Conflict("missing_base", f"the work builds on {min(missing)[:12]}, which {remote} no longer has")
    if os.path.getsize(pack_of(folder, number)) > 32:  # more than a header and a checksum
        with open(pack_of(folder, number), "rb") as pack:
            git.run("index-pack", "--stdin", "--strict", stdin=pack)
    for oid in part.lfs:
        with open(lfs_of(folder, oid), "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != oid:
                raise Invalid("bad_work", f"the content of the LFS object {oid} does not match its name")
        if not os.path.exists(target := git.lfs_object(oid)):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(shutil.copyfile(lfs_of(folder, oid), f"{target}.part"), target)


def apply(root: str, source: IO[bytes], *, carry: bool) -> None:
    """Makes a sandbox's workspace what the snapshot shows. Carried work lands on the branch that is checked out."""
    top = Git(root)
    if carry and top.commit(START):
        return
    with tempfile.TemporaryDirectory() as folder:
        parts = extract(source, folder)
        if not parts[0].repository:
            git = top.inner("") or plain_folder(root, folder)
            take_objects(git, folder, 0, parts[0])
            git.run("read-tree", "--reset", "-u", parts[0].files)
        for number, part in enumerate(parts):
            if part.repository:
                _apply(_repository(top, part.path), folder, number, part, carry and not part.path)
        if not carry and os.path.exists(os.path.join(folder, PRIVATE)):
            with tarfile.open(os.path.join(folder, PRIVATE)) as private:
                private.extraction_filter = lambda member, _: member  # its own files, back in its own sandbox
                private.extractall(root)
    _mark(root, "files", parts[0].files)
    if start := parts[0].files if carry else parts[0].start:
        top.ask("update-ref", START, start)


def _repository(top: Git, path: str) -> Git:
    if not top.inner(path):  # a submodule that never reached a remote, or a workspace with no project
        top.run("init", "-q", "--", path or ".")
    return Git(os.path.join(top.root, path))


def _apply(git: Git, folder: str, number: int, part: Part, keep_branch: bool) -> None:
    take_objects(git, folder, number, part)
    git.ask("update-index", "-q", "--refresh")
    if part.path or git.ask("read-tree", "-m", "-u", "HEAD", part.files) is None:
        git.run("read-tree", "--reset", "-u", part.files)
        _mark(git.root, "setup", "")  # what set-up changed in tracked files is gone

    if not keep_branch and (placed := git.ask("symbolic-ref", "-q", "HEAD")) and placed not in part.refs:
        git.run("update-ref", "-d", placed)  # the thread had renamed or deleted it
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
    if os.path.exists(os.path.join(git.root, ".gitmodules")):
        for path in git.submodules():  # one whose commit is unpushed fails here, and has a part of its own
            git.ask("submodule", "-q", "update", "--init", "--recursive", "--", path)


def _mark(root: str, name: str, text: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), open(os.path.join(root, MARKS, name), "w") as file:
        file.write(text and f"{text}\n")
