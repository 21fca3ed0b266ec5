"""Brings a thread's work into local branches. Only git objects arrive: no hook, setting or file of the sandbox's."""

import hashlib
import os
import tempfile
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import accumulate

from sandboxd.checkouts import snapshot
from sandboxd.checkouts.checkout import Checkout
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot.applying import take_objects
from sandboxd.client import Client, Thread
from sandboxd.client.from_checkout import project_of
from sandboxd.errors import Conflict, Invalid, Problem, Unavailable


@dataclass
class Pulled:
    thread_id: str
    branch: str
    commit: str
    uncommitted: bool
    """The branch's last commit holds what the thread had not committed."""
    others: list[str] = field(default_factory=list)
    """Branches made for the sandbox's other branches and its stash."""
    submodules: list[str] = field(default_factory=list)
    """Those that got a branch of the same name."""
    left: list[str] = field(default_factory=list)
    """Submodules with work that could not be brought, since they are not checked out here."""


def pull(client: Client, thread: Thread, here: Checkout, branch: str | None = None) -> Pulled:
    try:
        return _pull(client, thread, here, branch, whole=False)
    except Problem as problem:
        if problem.code != "missing_base":
            raise
    return _pull(client, thread, here, branch, whole=True)  # The remote has lost what the work builds on.


def _pull(client: Client, thread: Thread, here: Checkout, branch: str | None, *, whole: bool) -> Pulled:
    git, name = here.git, branch or f"sandboxd/{thread.sandbox_id}"
    if name.startswith("-") or git.ask("check-ref-format", f"refs/heads/{name}") is None:
        raise Invalid("bad_branch", f"{name!r} cannot be the name of a branch")
    found = project_of(client, here, thread.project_id) if thread.project_id and len(here.remotes) > 1 else None
    with tempfile.TemporaryDirectory() as folder:
        try:
            with client.open("GET", "/threads/{}/work", thread.id, query={"whole": whole or None}) as body:
                top, *inner = snapshot.extract(body, folder)
        except (ConnectionError, HTTPException) as error:
            raise Unavailable("cut", f"the download was cut off ({error!r}); try again") from None
        take_objects(git, folder, 0, top, found[1] if found else next(iter(here.remotes), "origin"))
        pulled = Pulled(thread.id, name, top.files, top.files != top.head)
        pulled.others = _branches(git, name, top)
        for number, part in enumerate(inner, 1):
            if part.new and (submodule := _submodule(git, part.path)):
                take_objects(submodule, folder, number, part)
                _branches(submodule, name, part)
                pulled.submodules.append(part.path)
            elif part.new:
                pulled.left.append(part.path)
    return pulled


def _submodule(git: Git, path: str) -> Git | None:
    for folder in git.submodules():
        if f"{path}/".startswith(f"{folder}/") and (inner := git.inner(folder)):
            return inner if path == folder else _submodule(inner, path.removeprefix(f"{folder}/"))
    return None


def _branches(git: Git, name: str, part: snapshot.Part) -> list[str]:
    _move(git, name, part.files)
    others = {
        ref[11:]: sha for ref, sha in part.refs.items() if ref.startswith("refs/heads/") and sha not in part.needs
    }
    others |= {f"stash-{number}": sha for number, (sha, _) in enumerate(part.stash)}
    labels = _distinct([label for label, sha in others.items() if not git.is_ancestor(sha, part.files)])
    apart = {f"{name}--{shown}": others[label] for label, shown in labels.items()}
    for other, sha in apart.items():
        _move(git, other, sha)
    return list(apart)


def _distinct(labels: list[str]) -> dict[str, str]:
    """Names that stay apart on a disk that ignores case, where `Fix-x` and `fix-x` would be one branch."""

    def spellings(label: str) -> list[tuple[str, str]]:
        """The label and each of its folders, as such a disk sees it and as it is."""
        paths = accumulate(label.split("/"), lambda folder, name: f"{folder}/{name}")
        return [(unicodedata.normalize("NFD", path).casefold(), path) for path in paths]

    counts = Counter(folded for folded, _ in {pair for label in labels for pair in spellings(label)})
    clashing = {label for label in labels if any(counts[folded] > 1 for folded, _ in spellings(label))}
    return {
        label: f"{hashlib.sha256(os.fsencode(label)).hexdigest()[:6]}-{label}" if label in clashing else label
        for label in labels
    }


def _move(git: Git, name: str, commit: str) -> None:
    """Moves a branch only if that loses nothing of the user's."""
    record = f"refs/sandboxd/pulled/{name}"
    current = git.commit(f"refs/heads/{name}")
    if current and current != git.commit(record) and not git.is_ancestor(current, commit):
        if commit == git.commit(record):
            return  # nothing new, and the user has built on it
        raise Conflict("diverged", f"the branch {name} has commits of your own; pull into another with --branch NAME")
    if current != commit:
        try:
            if git.ask("symbolic-ref", "-q", "HEAD") == f"refs/heads/{name}":
                git.run("checkout", "-q", "--no-overwrite-ignore", "-B", name, commit)
            else:
                git.run("branch", "-q", "--no-track", "-f", name, commit)
        except Problem as problem:
            raise Conflict("local_changes", f"{problem.message}\nPull into another with --branch NAME.") from None
    git.run("update-ref", record, commit)
