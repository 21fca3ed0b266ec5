"""A three-way merge of another workspace's files into a folder. Only files change: no ref, commit or index does."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import packing
from sandboxd.errors import Conflict, Unavailable

_IDENTITY = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "sandboxd"), ("EMAIL", "sandboxd@localhost"))
}


@dataclass
class Merge:
    """A merge that has been worked out, and has yet to touch the folder."""

    git: Git
    before: str
    after: str
    files: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Write the merged files. If the block fails or is interrupted, they are put back as they were."""
        self._write("read-tree", "-m", "-u", self.before, self.after)
        try:
            yield
        except BaseException:
            paths = os.fsencode("".join(f"{path}\0" for path in self.files))
            only = ("--pathspec-from-file=-", "--pathspec-file-nul")
            self._write("restore", "-q", f"--source={self.before}", "--staged", "--worktree", *only, stdin=paths)
            raise

    def _write(self, *args: str, stdin: bytes = b"") -> None:
        """Run git in a session of its own, so that it finishes even if this process is killed."""
        argv = ["git", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", "-c", "submodule.recurse=false", *args]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            argv, cwd=self.git.root, env=self.git.env, stdin=pipe, stderr=pipe, start_new_session=True
        )
        try:
            said = process.communicate(stdin)[1]
        finally:
            process.wait()
        if process.returncode:
            raise Conflict("git", f"git cannot write the files: {said.decode(errors='replace').strip()[-2000:]}")


def plan(checkout: Git, scratch: str, base: str, theirs: str) -> Merge:
    """Merge what changed from `base` to `theirs` with the folder's present files, uncommitted and new ones included."""
    with suppress(FileNotFoundError):
        shutil.copy2(checkout.path("index"), os.path.join(scratch, "index"))
    git = checkout.using(GIT_INDEX_FILE=os.path.join(scratch, "index"), **_IDENTITY)
    if git.lines("ls-files", "-z", "--unmerged"):
        raise Conflict("conflict", "this folder has unresolved conflicts; resolve them first")
    packing.uncover(git)
    packing.stage_all(git)
    git.run("add", "-A")  # What set-up wrote is no work, but must not be overwritten unseen.
    before = git.run("write-tree")

    def commit(files: str, *parent: str) -> str:
        return git.run("commit-tree", "--no-gpg-sign", "-m", "Merge", *parent, f"{files}^{{tree}}")

    root = commit(base)
    sides = commit(before, "-p", root), commit(theirs, "-p", root)
    argv = ["git", "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides]
    done = subprocess.run(argv, cwd=git.root, env=git.env, capture_output=True)
    if done.returncode not in (0, 1) or not done.stdout:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise Unavailable("git", f"git cannot merge the work; `thread merge` needs git 2.38 or later: {said}")
    after, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
    if done.returncode:
        names = (name.removesuffix(f"~{sides[0]}").removesuffix(f"~{sides[1]}") for name in conflicts)
        return Merge(git, before, before, conflicts=sorted(set(names)) or ["."])
    fields = git.lines("diff-tree", "-r", "-z", "--name-status", "--no-renames", before, after)
    changes = dict(zip(fields[1::2], fields[::2], strict=True))
    return Merge(git, before, after, list(changes), in_the_way(git.root, changes))


def in_the_way(root: str, changes: dict[str, str]) -> list[str]:
    """The ignored files that these changes would overwrite, which git does without a word."""
    found = set()
    for path in (path for path, change in changes.items() if change == "A"):
        parts = path.split("/")
        for depth in range(1, len(parts) + 1):
            name = "/".join(parts[:depth])
            if not os.path.lexists(place := os.path.join(root, name)) or changes.get(name) == "D":
                break
            if os.path.islink(place) or not os.path.isdir(place):
                found.add(name)
                break
        else:
            inside = (os.path.join(folder, name) for folder, _, names in os.walk(place) for name in names)
            found |= {name for name in (os.path.relpath(each, root) for each in inside) if name not in changes}
    return sorted(found)
