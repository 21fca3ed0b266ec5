"""Takes a snapshot. It changes no file, ref or index of the checkout."""

import io
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import IO

from sandboxd.checkouts import setup_files
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import MANIFEST, MARKS, PRIVATE, START, Part, gitstate
from sandboxd.errors import Problem

_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)


def pack(
    root: str,
    output: IO[bytes],
    bases: Sequence[str],
    *,
    everything: bool = False,
    start: str | None = None,
    upstream: str | None = None,
) -> None:
    """HEAD and the uncommitted files, less the history of `bases`. `everything` adds all that a restore needs."""
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=output, mode="w|", bufsize=2**18) as archive:
        packer, git = Packer(archive, scratch, everything), Git(root).inner("")
        whole = git and git.ask("for-each-ref", "refs/heads") is not None
        # Without a remote to complete it, a shallow clone's history cannot stand on its own.
        if git and whole and (bases or git.run("rev-parse", "--is-shallow-repository") == "false"):
            packer.add(git, "", git.present(bases))
            packer.parts[0].start = start_of(git, start, upstream)
            packer.private += [".git/config", ".git/info/exclude", f"{MARKS}/damaged"]
        else:
            packer.add(plain_folder(root, scratch), "", [], repository=False)
            packer.private.append(".git")
        if everything:
            with tarfile.open(os.path.join(scratch, PRIVATE), "w") as private:
                for name in packer.private:
                    with suppress(FileNotFoundError, NotADirectoryError):
                        # What is left of a damaged repository must not damage the one that replaces it.
                        private.add(
                            os.path.join(root, name), f"{MARKS}/damaged" if name == ".git" and not whole else name
                        )
                for name, path in packer.parked.items():
                    private.add(path, name)
            archive.add(os.path.join(scratch, PRIVATE), PRIVATE)
        add_manifest(archive, packer.parts)


def add_text(archive: tarfile.TarFile, name: str, text: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(data := text.encode())
    archive.addfile(entry, io.BytesIO(data))


def add_manifest(archive: tarfile.TarFile, parts: list[Part]) -> None:
    """Adds the last member, without which a snapshot counts as cut."""
    add_text(archive, MANIFEST, json.dumps(list(map(asdict, parts))))


def plain_folder(root: str, scratch: str) -> Git:
    """Git for a folder that has no repository, and is to get none."""
    Git(scratch).run("init", "-q", "--template=", "plain")
    return Git(root, GIT_DIR=os.path.join(scratch, "plain/.git"), GIT_WORK_TREE=root)


def look_into(git: Git, repositories: list[str]) -> None:
    """Makes git see the files of nested repositories. It looks into a folder of which it tracks a file."""
    entries = (f"100644 {_EMPTY_BLOB}\t{path}.sandboxd-none" for path in repositories)
    git.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries)


def stage_all(git: Git) -> list[str]:
    """Like `git add -A`, but takes the files of a nested repository as ordinary ones. Returns those repositories.

    What set-up wrote, and nobody has changed or staged, is left out.
    """
    left_out = setup_files.index_entries(git)
    nested: list[str] = []
    while found := [
        path
        for path in git.lines("ls-files", "-z", "-o", "--exclude-standard")
        if path[-1] == "/" and path not in nested
    ]:
        look_into(git, found)
        nested += found
    git.run("add", "-A")
    if left_out:
        git.run("update-index", "-z", "--index-info", stdin=left_out)
    return nested


def start_of(git: Git, start: str | None, upstream: str | None) -> str | None:
    """The commit from which the thread's changes are counted.

    Commits that the thread merged in from its starting branch are not its changes.
    """
    merged = upstream and git.ask("merge-base", "HEAD", f"refs/remotes/origin/{upstream}")
    carried = git.commit(START)
    if merged and start and merged != start and git.is_ancestor(start, merged):
        return merged
    return carried or start


def describe(checkout: Git, path: str, staged: str | None, files: str) -> Part:
    """A repository's part, given the trees of its index and of its files."""
    head = checkout.commit("HEAD")
    tree, _, date = (
        checkout.run("log", "-1", "--no-show-signature", "--format=%T %ct", head) if head else ""
    ).partition(" ")
    # The same changes always make the same commit, so a second pull finds nothing new.
    stamp = f"@{date or 0} +0000"
    git = checkout.using(GIT_AUTHOR_DATE=stamp, GIT_COMMITTER_DATE=stamp)
    if git.ask("var", "GIT_COMMITTER_IDENT") is None:
        names = {"NAME": "sandboxd", "EMAIL": "sandboxd@localhost"}
        git = git.using(**{f"GIT_{who}_{key}": names[key] for who in ("AUTHOR", "COMMITTER") for key in names})

    def commit(new_tree: str, message: str) -> str:
        if head and new_tree == tree:
            return head
        return git.run("commit-tree", "--no-gpg-sign", "-m", message, *(["-p", head] if head else []), new_tree)

    branch = git.ask("symbolic-ref", "-q", "HEAD")
    return Part(path, commit(files, "Uncommitted changes"), head, staged and commit(staged, "Staged changes"), branch)


class Packer:
    def __init__(
        self,
        archive: tarfile.TarFile,
        scratch: str,
        everything: bool,
        known: Mapping[str, list[str]] | None = None,
        known_lfs: Collection[str] = (),
    ) -> None:
        """What is `known` is left out: the `tips` of each path in an earlier snapshot, and its LFS objects."""
        self._archive, self._scratch, self._everything = archive, scratch, everything
        self._known, self._known_lfs = known or {}, set(known_lfs)
        self.tips: list[list[str]] = []
        """The objects that each part names."""
        self.parts: list[Part] = []
        self.private: list[str] = []
        self.parked: dict[str, str] = {}
        """More private files: where each is now, by its name in the archive."""

    def add(self, checkout: Git, path: str, bases: list[str], *, repository: bool = True) -> None:
        objects = tempfile.mkdtemp(dir=self._scratch)
        os.mkdir(os.path.join(objects, "info"))
        with open(os.path.join(objects, "info/alternates"), "wb") as alternates:
            alternates.write(os.fsencode(checkout.path("objects")))
        git = checkout.using(GIT_OBJECT_DIRECTORY=objects)

        git = self._with_own_index(git)
        part, nested = self._uncommitted(git, path)
        part.repository = repository
        if self._everything:
            self.private += [f"{os.path.join(path, folder)}.git" for folder in nested_repositories(git, nested)]
            self.private += [os.path.join(path, name) for name in (*empty_folders(git), *converted(git))]
        self.add_part(checkout, git, part, bases)
        for folder in git.submodules():
            if inner := git.inner(folder):
                self.add(inner, os.path.join(path, folder), self.bases_of_submodule(git, folder, inner, bases))

    def bases_of_submodule(self, git: Git, folder: str, inner: Git, bases: list[str]) -> list[str]:
        # A restore may not reach the remote of a submodule that the thread added.
        added = self._everything and not any(git.ask("ls-tree", sha, "--", folder) for sha in bases)
        alone = added and inner.run("rev-parse", "--is-shallow-repository") == "false"
        return [] if alone else inner.lines("rev-parse", "--remotes")

    def add_part(self, checkout: Git, git: Git, part: Part, bases: list[str]) -> None:
        """Adds a part's refs and objects. `checkout` has the index as it is, and `git` sees the part's commits."""
        name = f"{len(self.parts)}.pack"
        self.parts.append(part)
        if self._everything:
            self._add_refs(git, part)
        carried = git.commit(START)
        tips = {part.files, part.index or part.files, carried or part.files, *part.refs.values()}
        tips |= {sha for sha, _ in part.stash}
        revisions = [*tips, *(f"^{sha}" for sha in bases)]
        part.new = bool(git.lines("rev-list", "-1", "--stdin", stdin=revisions))
        if self._everything and part.repository:
            state = gitstate.capture(checkout, tempfile.mkdtemp(dir=self._scratch))
            parked = f"{gitstate.PARKED}/{len(self.parts) - 1}"
            self.parked |= {f"{parked}/{name}": file for name, file in state.files.items()}
            tips.update(state.objects)
            revisions += state.objects
        walked = set(git.lines("rev-list", "--boundary", "--stdin", stdin=revisions))
        part.needs = sorted({sha[1:] for sha in walked if sha[0] == "-"} | set(_commits(git, tips)) - walked)

        self.tips.append(sorted(tips))
        known = self._known.get(part.path, [])
        had = git.present([*known, *(f"{sha}^{{tree}}" for sha in known)]) if known else []
        with open(path := os.path.join(self._scratch, name), "wb") as file:
            wanted = [*revisions, *(f"^{sha}" for sha in had)]
            git.run("pack-objects", "--revs", "--stdout", "-q", "--delta-base-offset", stdin=wanted, stdout=file)
        self._archive.add(path, name)
        self._add_lfs(git, part, revisions)

    def _with_own_index(self, checkout: Git) -> Git:
        index = os.path.join(tempfile.mkdtemp(dir=self._scratch), "index")
        with suppress(FileNotFoundError):
            shutil.copy2(checkout.path("index"), index)  # with its time, by which git knows what it may trust
        git = checkout.using(GIT_INDEX_FILE=index)
        if git.ask("ls-files", "--unmerged") is None:  # it is damaged
            os.remove(index)
            git.ask("read-tree", "HEAD")
        if self._everything:
            uncover(git)
        return git

    def _uncommitted(self, git: Git, path: str) -> tuple[Part, list[str]]:
        staged = git.ask("write-tree")  # there is none in the middle of a conflict
        nested = stage_all(git)
        return describe(git, path, staged, git.run("write-tree")), nested

    def _add_refs(self, git: Git, part: Part) -> None:
        part.refs = own_refs(git)
        if git.commit("refs/stash"):
            part.stash = [line.split(" ", 1) for line in git.lines("log", "-g", "--format=%H %gs", "refs/stash", "--")]
        worktrees = [line[9:] for line in git.lines("worktree", "list", "--porcelain") if line.startswith("worktree ")]
        for folder in worktrees[1:]:
            if other := git.inner(folder):
                other = self._with_own_index(other.using(GIT_OBJECT_DIRECTORY=git.path("objects")))
                state, _ = self._uncommitted(other, "")
                if state.files != state.head or not state.branch:
                    label = re.sub(r"\W", "-", os.path.basename(folder))
                    part.refs[f"refs/heads/saved-worktree/{label}-{state.files[:7]}"] = state.files

    def _add_lfs(self, git: Git, part: Part, revisions: list[str]) -> None:
        if not os.path.isdir(git.lfs_folder):
            return
        only_small_blobs = ("--filter=blob:limit=1024", "--filter=object:type=blob", "--filter-provided-objects")
        blobs = git.lines("rev-list", "--objects", "--no-object-names", *only_small_blobs, "--stdin", stdin=revisions)
        for oid in sorted(set(_POINTER.findall(git.run("cat-file", "--batch", stdin=blobs)))):
            with suppress(FileNotFoundError), open(git.lfs_object(oid), "rb") as file:
                entry = tarfile.TarInfo(f"{oid}.lfs")
                entry.size = os.fstat(file.fileno()).st_size
                if oid not in self._known_lfs:
                    self._archive.addfile(entry, file)
                part.lfs.append(oid)


def own_refs(git: Git) -> dict[str, str]:
    """The branches, tags and notes, less those that are as the remote gave them."""
    given: set[str] = set()
    with suppress(FileNotFoundError, NotADirectoryError), open(os.path.join(git.root, MARKS, "refs"), "rb") as file:
        given = set(os.fsdecode(file.read()).split("\n"))
    listed = git.lines("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/notes")
    return {line[41:]: line[:40] for line in listed if line not in given}


def uncover(git: Git) -> None:
    """Makes the index see the files that it would pass over."""
    flagged = [line[2:] for line in git.lines("ls-files", "-z", "-v") if line[0] in "hsS"]
    if paths := [path for path in flagged if os.path.lexists(os.path.join(git.root, path))]:
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run("update-index", option, "--", *paths)
    for path in git.submodules():
        inner, folder = git.inner(path), os.path.join(git.root, path)
        if os.path.isdir(folder) and os.listdir(folder) and not (inner and inner.ask("rev-parse", "--git-dir")):
            git.run("update-index", "--force-remove", "--", path)  # its repository is gone, so they are plain files


def _commits(git: Git, tips: set[str]) -> list[str]:
    return git.present(f"{sha}^{{commit}}" for sha in tips)


def nested_repositories(git: Git, untracked: list[str]) -> list[str]:
    """Folders with a repository of their own that is no submodule, also where the outer one tracks their files."""
    folders = {folder.rstrip("/") for folder in untracked}
    for path in git.lines("ls-files", "-z"):
        while (path := os.path.dirname(path)) and path not in folders:
            folders.add(path)
    return [f"{folder}/" for folder in sorted(folders) if os.path.isdir(os.path.join(git.root, folder, ".git"))]


def empty_folders(git: Git) -> Iterator[str]:
    """The folders with no file at any depth, which no tree can hold. The index has all other files by now."""
    for folder in git.lines("ls-files", "-z", "-o", "--directory", "--exclude-standard"):
        if folder[-1] == "/" and not any(files for _, _, files in os.walk(os.path.join(git.root, folder))):
            yield folder


def converted(git: Git, only: Sequence[str] = ()) -> Iterator[str]:
    """Files whose line endings a checkout would not give back, since `.gitattributes` has git convert them."""
    for entry in git.lines("ls-files", "-z", "--eol", "--", *only):
        facts, _, path = entry.partition("\t")
        stored, found, *attributes = facts.split()
        checked_out = "w/crlf" if "eol=crlf" in attributes else "w/lf"
        if (
            stored == "i/lf"
            and "attr/-text" not in attributes
            and found in {"w/lf", "w/crlf", "w/mixed"} - {checked_out}
        ):
            yield path


def commit_all(root: str, message: str) -> None:
    git = Git(root)
    if git.lines("ls-files", "-z", "--unmerged"):
        raise Problem("conflict", "the workspace has unresolved conflicts; tell the thread to resolve them")
    stage_all(git)
    if git.ask("diff", "--cached", "--quiet") is None:
        git.run("commit", "-q", "--cleanup=whitespace", "-F", "-", stdin=[message])
