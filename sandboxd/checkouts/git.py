"""Runs git in a checkout, with the settings of whoever owns that checkout."""

import os
import subprocess
from collections.abc import Iterable
from functools import cached_property
from io import BufferedReader
from typing import IO

from sandboxd.errors import Problem, Unavailable

# Set when sandboxd is called from a git hook; they would point git at another repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")


class Git:
    def __init__(self, root: str, **env: str) -> None:
        self.root, self._own = root, env

    def using(self, **env: str) -> "Git":
        return Git(self.root, **self._own | env)

    @property
    def env(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in _LOCATING}
        return inherited | {"GIT_OPTIONAL_LOCKS": "0"} | self._own

    def run(self, *args: str, stdin: Iterable[str] | BufferedReader = (), stdout: IO[bytes] | None = None) -> str:
        """Runs git. `stdin` is a file, or lines. With `-z` among the arguments, each of those ends in NUL."""
        end = "\0" if "-z" in args else "\n"
        try:
            done = subprocess.run(
                ["git", "-c", "core.hooksPath=/dev/null", *args],
                cwd=self.root,
                env=self.env,
                stdin=stdin if isinstance(stdin, BufferedReader) else None,
                input=None if isinstance(stdin, BufferedReader) else os.fsencode("".join(line + end for line in stdin)),
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except FileNotFoundError:
            raise Unavailable("missing_git", "git is not installed") from None
        if done.returncode:
            raise Problem("git", f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()[-2000:]}")
        return os.fsdecode(done.stdout or b"").removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """Runs git and returns its output, or None if it fails."""
        try:
            return self.run(*args)
        except Problem:
            return None

    def lines(self, *args: str, stdin: Iterable[str] = ()) -> list[str]:
        return [line for line in self.run(*args, stdin=stdin).split("\0" if "-z" in args else "\n") if line]

    def commit(self, name: str) -> str | None:
        return self.ask("rev-parse", "-q", "--verify", f"{name}^{{commit}}")

    def present(self, names: Iterable[str]) -> list[str]:
        """The ids of those objects that the repository has."""
        found = self.lines("cat-file", "--batch-check=%(objectname)", stdin=names)
        return [line for line in found if " " not in line]

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def path(self, name: str) -> str:
        """Where the repository keeps `name`."""
        return os.path.join(self.root, self.run("rev-parse", "--git-path", name))

    @cached_property
    def lfs_folder(self) -> str:
        return os.path.join(self.root, self.run("rev-parse", "--git-common-dir"), "lfs/objects")

    def lfs_object(self, oid: str) -> str:
        return os.path.join(self.lfs_folder, oid[:2], oid[2:4], oid)

    def submodules(self) -> list[str]:
        """The paths of the submodules in the index, checked out or not."""
        return [
            line.partition("\t")[2] for line in self.lines("ls-files", "-z", "--stage") if line.startswith("160000")
        ]

    def inner(self, path: str) -> "Git | None":
        """The repository whose work tree is at `path`, if there is one."""
        root = os.path.join(self.root, path)
        kept = {name: value for name, value in self._own.items() if name in ("PATH", "HOME", "GIT_CONFIG_SYSTEM")}
        return Git(root, **kept) if os.path.exists(os.path.join(root, ".git")) else None
