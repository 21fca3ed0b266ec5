"""Merges a thread's work into the files of a folder. Only git objects arrive, as with a pull."""

import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Literal

from sandboxd.checkouts import checkout, merging, snapshot
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot.applying import take_objects
from sandboxd.checkouts.snapshot.packing import plain_folder
from sandboxd.client import Client, Thread
from sandboxd.client.from_checkout import project_of
from sandboxd.errors import Invalid, NotFound, Problem, Unavailable

_WORKSPACE = "/workspace"
_OUTPUT_CHARACTERS = 4000


@dataclass
class Merged:
    """How one thread's merge went. Only with the status `merged` has the folder changed."""

    thread_id: str
    status: Literal["merged", "unchanged", "conflict", "check_failed", "refused"]
    files: list[str] = field(default_factory=list)
    """Those that were merged, or that conflict."""
    detail: str | None = None


class _CheckFailed(Exception):
    pass


def merge_all(
    client: Client, ids: list[str], folder: str | None, check: str | None = None, own_thread: str | None = None
) -> list[Merged]:
    """Merge threads' work into the checkout that holds `folder`, one by one. `check` must exit 0 after each.

    `own_thread` is the thread that works in the folder. Its check is the default.
    """
    if folder is None:
        raise Invalid("no_checkout", "this caller has no folder to merge into; run `sandboxd thread merge` in one")
    own = client.thread(own_thread) if own_thread else None
    check = own.raw.get("check") if own and check is None else check
    results = []
    for thread in list(map(client.thread, ids)):
        if own and thread.sandbox_id == own.sandbox_id:
            results.append(Merged(thread.id, "unchanged", detail="it works in this folder"))
        elif thread.status in ("queued", "running"):
            results.append(Merged(thread.id, "refused", detail="it is still at work; wait for it, or stop it"))
        else:
            place = _WORKSPACE if own and own.raw.get("where") != "local" else folder
            results.append(_merge(client, thread, place, check))
    return results


def _merge(client: Client, thread: Thread, folder: str, check: str | None) -> Merged:
    here = checkout.find(folder)
    if here is None and thread.project_id:
        raise NotFound("no_checkout", "run this in a checkout of the thread's repository")
    with tempfile.TemporaryDirectory() as scratch:
        git = here.git if here else plain_folder(os.path.abspath(folder), scratch)
        found = project_of(client, here, thread.project_id) if here and thread.project_id else None
        remote = found[1] if found else next(iter(here.remotes if here else ()), "origin")
        try:
            try:
                top, *inner = _take(client, git, remote, "work", thread.id, whole=None)
            except Problem as problem:
                if problem.code != "missing_base":
                    raise
                top, *inner = _take(client, git, remote, "work", thread.id, whole=True)
            base = top.start or _take(client, git, remote, "start", thread.id)[0].files
            moved = git.lines("diff-tree", "-r", "--raw", base, top.files)
            submodules = {line.partition("\t")[2] for line in moved if "160000" in line[:14]}
            if submodules := submodules | {part.path for part in inner if part.files != part.head}:
                return Merged(thread.id, "refused", sorted(submodules), "it changed submodules; use `thread pull`")
            merge = merging.plan(git, scratch, base, top.files)
        except Problem as problem:
            return Merged(thread.id, "refused", detail=problem.message)
        if merge.conflicts:
            return Merged(thread.id, "conflict", merge.conflicts)
        if not merge.files:
            return Merged(thread.id, "unchanged")
        try:
            with merge.applied():
                if check:
                    _run(check, git.root)
        except _CheckFailed as failure:
            return Merged(thread.id, "check_failed", merge.files, str(failure))
        return Merged(thread.id, "merged", merge.files)


def _take(client: Client, git: Git, remote: str, what: str, id: str, **query: bool | None) -> list[snapshot.Part]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            with client.open("GET", f"/threads/{{}}/{what}", id, query=query) as body:
                parts = snapshot.extract(body, folder)
        except (ConnectionError, HTTPException) as error:
            raise Unavailable("cut", f"the download was cut off ({error!r}); try again") from None
        take_objects(git, folder, 0, parts[0], remote)
    return parts


def _run(check: str, folder: str) -> None:
    with tempfile.TemporaryFile() as output:
        argv = ["/bin/sh", "-c", "--", check]
        if status := subprocess.call(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_CHARACTERS))
            raise _CheckFailed(f"`{check}` exited with {status}:\n{output.read().decode(errors='replace')}".strip())
