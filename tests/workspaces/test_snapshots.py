"""Awkward workspaces, saved from one clone and restored into another, with no sandbox."""

import io
import os

import pytest

from sandboxd.checkouts.snapshot.applying import apply
from sandboxd.checkouts.snapshot.packing import pack
from tests.workspaces.rig import FINGERPRINT, Clone

SEED = """
git config --global protocol.file.allow always; git config --global init.defaultBranch main
for name in library other remote; do
    git init -q $name; echo one > $name/file; git -C $name add .; git -C $name commit -qm $name
done
git -C remote submodule -q add "$PWD/library" lib; git -C remote commit -qm Library
for name in before after; do git clone -q --recurse-submodules remote $name; done
"""
CONFLICT = "git switch -qc side; echo a > file; git commit -qam A; git switch -q main; echo b > file; git commit -qam B"
MINE = "echo mine > lib/file; git -C lib commit -qam Mine"
IDLE = "git --git-dir .git/modules/lib --work-tree . log --format=%H; git status -s"
GO_ON = "git status; git ls-files -s; git diff; echo c > file; git add file; GIT_EDITOR=true git {} --continue >&2"
HISTORY = "; git log --format=%s%T; git symbolic-ref HEAD"
# What is done to the workspace, and what must print the same afterwards, beside the files.
CASES = {
    "merge conflict": (f"{CONFLICT}; git merge side || true", GO_ON.format("merge") + HISTORY),
    "rebase conflict": (
        f"{CONFLICT}; echo x > x; git add x; git commit -qm X; echo y > x; git rebase --autostash side || true",
        GO_ON.format("rebase") + HISTORY + "; cat x",
    ),
    "picks of a deleted branch": (
        f"{CONFLICT}; git switch -q side; echo x > x; git add x; git commit -qm X; git switch -q main\n"
        "git cherry-pick main..side || true; git branch -D side; rm -r .git/logs",
        GO_ON.format("cherry-pick") + HISTORY,
    ),
    "conflict in a submodule": (f"cd lib; {CONFLICT}; git merge side || true", "cd lib; " + GO_ON.format("merge")),
    "only in the reflog": (
        "echo lost > file; git commit -qam Lost; git reset -q --hard HEAD^",
        "git reflog; git reflog main; git show HEAD@{1}:file",
    ),
    "reflog of lost objects": (
        "echo lost > file; git commit -qam Lost; rm .git/objects/$(git rev-parse HEAD:file | sed 's,..,&/,')\n"
        "git reset -q --hard HEAD^; echo kept > file; git commit -qam Kept; git reset -q --hard HEAD^",
        "git show HEAD@{1}:file",
    ),
    "submodule put away": (f"{MINE}; git submodule -q deinit -f lib", IDLE),
    "submodule removed": (f"{MINE}; git rm -qf lib; git commit -qm Removed", IDLE),
    "assumed unchanged": ("git update-index --assume-unchanged file; echo two > file", ""),
    "skipped": ("git update-index --skip-worktree file; echo two > file", ""),
    "stale lock": ("echo two > file; touch .git/index.lock", ""),
    "orphan branch": ("git switch -q --orphan apart; echo new > new", "git symbolic-ref HEAD; git rev-parse main"),
    "file to folder": ("rm file; mkdir file; echo x > 'file/a\nb'", "git status -s"),
    "branch under a branch's name": ("git branch -m main main/inner", "git symbolic-ref HEAD"),
    "new submodule": ("git submodule -q add ../other extra; echo two > extra/file; rm -r ../other", "git -C extra log"),
    "broken submodule": ("echo two > lib/file; rm -r .git/modules", "git rev-parse HEAD"),
    "submodule without its link": ("echo two > lib/file; rm lib/.git", ""),
    "lost objects": ("echo two > file; rm -r .git/objects/??", ""),
    "garbled ref": ("echo two > file; echo garbage > .git/refs/heads/main", ""),
    "garbled settings": ("echo two > file; echo '[' > .git/config", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_no_file_is_lost(case, clones, tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    Clone(tmp_path, home).sh(SEED)
    before, after = (Clone(tmp_path / name, home) for name in ("before", "after"))
    start, (change, state) = before.sh("git rev-parse HEAD"), CASES[case]
    before.sh(change)
    pack(str(before.path), saved := io.BytesIO(), [start], everything=True, start=start)
    apply(str(after.path), io.BytesIO(saved.getvalue()), carry=False)
    assert after.sh(FINGERPRINT + state) == before.sh(FINGERPRINT + state)
