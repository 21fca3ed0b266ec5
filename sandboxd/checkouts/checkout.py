"""A checkout that a fresh thread is to start from: its remotes, its branch, and what it has not pushed."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sandboxd.checkouts import setup_files
from sandboxd.checkouts.git import Git
from sandboxd.errors import Conflict, Invalid

_NAMED = 10  # commits and files that a refusal lists


@dataclass(frozen=True)
class PushStatus:
    """How a checkout stands to what its remote holds now."""

    ref: str | None
    """What to start from; None for the project's own choice."""
    bases: list[str]
    """Local commits that the remote has."""
    unpushed: list[str]
    """What the remote lacks, as lines for people."""

    def require_pushed(self) -> None:
        if self.unpushed:
            raise Conflict(
                "unpushed",
                "a fresh thread starts from the remote, which lacks this work:\n"
                + "".join(f"  {line}\n" for line in self.unpushed)
                + "Push it, bring it along with --carry, or go without it with --from-remote.",
            )


class Checkout:
    def __init__(self, root: str) -> None:
        self.root, self.git = root, Git(root)

    @cached_property
    def branch(self) -> str | None:
        name = self.git.ask("symbolic-ref", "-q", "HEAD")
        return name and name.removeprefix("refs/heads/")

    @cached_property
    def remotes(self) -> dict[str, str]:
        """URLs by name, without credentials. The branch's own remote comes first, then `origin`."""
        listed = self.git.ask("config", "-z", "--get-regexp", r"^remote\..*\.url$") or ""
        urls = {key[7:-4]: url for key, _, url in (entry.partition("\n") for entry in listed.split("\0") if entry)}
        own = self.git.ask("config", f"branch.{self.branch}.remote")
        names = sorted(urls, key=lambda name: (name != own, name != "origin"))
        return {name: self._plain(urls[name]) for name in names}

    @cached_property
    def identity(self) -> dict[str, str]:
        return identity(self.root)

    def _plain(self, url: str) -> str:
        if url.startswith("."):
            return os.path.normpath(os.path.join(self.root, url))
        return re.sub(r"^(\w+://)[^/]*@", r"\1", url)

    def standing(self, remote: str, branches: Mapping[str, str], others: Sequence[str]) -> PushStatus:
        """What the checkout has that the remote lacks.

        `branches` and `others` are the remote's commits as they are now; what a checkout remembers may be gone.
        """
        git, head = self.git, self.git.commit("HEAD")
        known = set(git.present([*branches.values(), *others]))
        tips = {name: sha if sha in known else f"refs/remotes/{remote}/{name}" for name, sha in branches.items()}
        bases = sorted(known | set(git.present(tips.values())))
        not_pushed = ["HEAD", *(f"^{sha}" for sha in bases)]
        commits = git.lines("log", "--no-show-signature", "--format=%h %s", "--stdin", stdin=not_pushed) if head else []
        changes = self._changes()

        upstream = (git.ask("config", f"branch.{self.branch}.merge") or "").removeprefix("refs/heads/")
        ref = next((name for name in (self.branch, upstream) if name in branches), None)
        if head and not commits and not (ref and git.is_ancestor(head, tips[ref])):
            ref = next((name for name, sha in branches.items() if sha == head), head)  # pushed under another name
        return PushStatus(ref, bases, _some("commit", commits) + _some("uncommitted", changes))

    def _changes(self) -> list[str]:
        """Lines of `git status`, less what set-up wrote."""
        status = ("status", "--porcelain", "--ignore-submodules=none")
        if not (from_setup := setup_files.untouched(self.git)):
            return self.git.lines(*status, "--untracked-files=normal")
        entries = self.git.lines(*status, "-z", "--no-renames", "--untracked-files=all")
        return [entry for entry in entries if entry[0] not in " ?" or entry[3:] not in from_setup]


def _some(kind: str, lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _NAMED} more"] if len(lines) > _NAMED else []
    return [f"{kind}: {line.strip()[:200]}" for line in lines[:_NAMED]] + more


def find(folder: str = ".") -> Checkout | None:
    root = Git(folder).ask("rev-parse", "--show-toplevel")
    return Checkout(root) if root else None


def identity(folder: str) -> dict[str, str]:
    """Who commits in this folder; empty if git does not know."""
    git = Git(folder)
    found = {
        key: os.environ.get(f"GIT_AUTHOR_{key.upper()}") or git.ask("config", f"user.{key}")
        for key in ("name", "email")
    }
    return {key: value for key, value in found.items() if value and all(found.values())}


def starts_elsewhere(branch: str | None, ref: str | None, pr: object, carry: bool, from_remote: bool) -> bool:
    """Whether a spawn names a start that has nothing to do with the checkout's own work."""
    elsewhere = bool(pr or (ref and ref != branch))
    if carry and (elsewhere or from_remote):
        raise Invalid(
            "carry", "--carry starts from the checkout as it is, so it goes with no --ref, --pr or --from-remote"
        )
    return elsewhere
