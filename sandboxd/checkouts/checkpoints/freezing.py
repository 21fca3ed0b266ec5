"""Notes a workspace's state in about the time of `git status`, so that it can be packed while work goes on.

Each repository has two indexes of our own, which keep what git knows of unchanged files: a copy of the agent's index,
brought up to date with the work tree, and one of the untracked files. New content goes into an object folder of our
own. The agent's index, refs and objects are only read.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sandboxd.checkouts import setup_files
from sandboxd.checkouts.checkpoints import MOST_FROM_SETUP
from sandboxd.checkouts.checkpoints.layers import Stamp, stamp_of, walk
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import packing
from sandboxd.errors import Problem, TooLarge

_SETTINGS = {"core.fsmonitor": "false", "core.splitIndex": "false", "core.safecrlf": "false", "index.sparse": "false"}
_LINKED = ("lfs", "modules", "worktrees")
"""What a frozen git folder shares with the real one."""
_NOT_STATE = {*_LINKED, "objects", "hooks", "branches", "description", "index", "FETCH_HEAD", "COMMIT_EDITMSG"}
_UPDATE = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
_UNTRACKED = ("ls-files", "-z", "-o", "--exclude-standard")
_MOST_PATHSPECS = 200


@dataclass
class Frozen:
    """One repository, as it was."""

    path: str
    folder: str
    """It holds `git`, a copy of the git folder; the indexes `tracked` and `untracked`; and `kept`, copies of files."""
    git: Git
    """Sees that copy."""
    repository: bool
    nested: list[str]
    """Folders with a repository of their own, which is no submodule."""
    empty: list[str]
    kept: list[str]
    """The files in `kept`: those whose line endings a checkout would not give back, and those that set-up wrote."""
    inner: list["Frozen"] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """False if packing must still read the workspace, for nested repositories or further work trees."""
        others = self.nested or os.path.exists(os.path.join(self.folder, "git/worktrees"))
        return not others and all(each.is_complete for each in self.inner)


class Freezer:
    """Follows the repository or plain folder at `path` of the workspace, and its submodules. It owns `home`."""

    def __init__(self, workspace: str, path: str, home: str, env: dict[str, str], *, repository: bool) -> None:
        self._workspace, self._path, self._home, self._env = workspace, path, home, env
        self.repository = repository
        self._root = os.path.join(workspace, path)
        self._own = os.path.join(home, hashlib.sha256(os.fsencode(f"{repository} {path}")).hexdigest()[:16])
        self._tracked, self._untracked = os.path.join(self._own, "tracked"), os.path.join(self._own, "untracked")
        os.makedirs(os.path.join(self._own, "objects/info"), exist_ok=True)
        for name in ("tracked", "untracked", "tracked.lock", "untracked.lock"):
            _remove(os.path.join(self._own, name))
        settings = {"GIT_CONFIG_COUNT": str(len(_SETTINGS)), "GIT_LITERAL_PATHSPECS": "1"}
        for number, (key, value) in enumerate(_SETTINGS.items()):
            settings |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        git = Git(self._root, **env | settings)
        if repository:
            self._git_dir = git.run("rev-parse", "--absolute-git-dir")
            with open(os.path.join(self._own, "objects/info/alternates"), "wb") as alternates:
                alternates.write(os.fsencode(git.path("objects")))
        else:
            self._git_dir = os.path.join(self._own, "plain")
            if not os.path.exists(os.path.join(self._git_dir, "config")):
                Git(self._own, **env).run("init", "-q", "--template=", "--bare", "plain")
        self._git = git.using(
            GIT_DIR=self._git_dir, GIT_WORK_TREE=self._root, GIT_OBJECT_DIRECTORY=os.path.join(self._own, "objects")
        )
        self._index: bytes | None = None
        """The checksum of the agent's index, when it was last copied."""
        self._paths: set[str] = set()
        self._folders: set[str] = set()
        self._deleted: set[str] = set()
        self._submodules: list[str] = []
        self._attribute_files: list[str] = []
        self._attributes: dict[str, bytes] | None = None
        self._stamps: dict[str, Stamp] = {}
        """Of the untracked files."""
        self._nested: list[str] = []
        self._empty: list[str] = []
        self._converted: set[str] = set()
        self._from_setup: set[str] = set()
        """The files that are as set-up left them. They are no work, so our indexes leave them out."""
        self._state: dict[str, bytes] = {}
        self._seen: object = None
        self._inner: dict[str, Freezer] = {}

    def look(self, limit: int) -> bool:
        """Bring our indexes up to date, and return whether anything has changed since the last look."""
        tracked = self._git.using(GIT_INDEX_FILE=self._tracked)
        from_setup = setup_files.written(self._git)
        if from_setup != self._from_setup:  # Our index may hold an edit that has since been taken back.
            self._from_setup, self._index, self._seen = from_setup, None, None
        touched = self._adopt_index(tracked)
        with ThreadPoolExecutor(1) as beside:
            listing = beside.submit(self._list_untracked, tracked)
            dirty = _modified(tracked)
            untracked = listing.result()
        now_folders = {path for path, stamp in self._stamps_of(dirty).items() if stat.S_ISDIR(stamp[1])}
        if now_folders := now_folders - set(self._submodules):  # Git lists no folder at the path of a tracked file.
            tracked.run("update-index", "--force-remove", "-z", "--stdin", stdin=now_folders)
            dirty, untracked = _modified(tracked), self._list_untracked(tracked)
        dirty = [path for path in dirty if path not in from_setup]
        stamps = self._stamps_of(path for path in untracked if path not in from_setup)
        earlier, self._attributes = self._attributes, self._read_attributes(untracked)
        if earlier is not None and earlier != self._attributes:  # What git makes of a file may be different now.
            _remove(self._untracked)
            self._stamps, self._index, self._seen = {}, None, None
            return self.look(limit)
        new = [path for path, stamp in stamps.items() if stamp != self._stamps.get(path)]
        size = sum(stamp[0] for stamp in (*stamps.values(), *self._stamps_of(dirty).values()))
        if size > limit:
            raise TooLarge("too_large", f"the uncommitted files are over {limit} bytes (limits.checkpoint)")

        others = self._git.using(GIT_INDEX_FILE=self._untracked)
        with ThreadPoolExecutor(1) as beside:
            updating = beside.submit(_update, tracked, dirty)
            if gone := self._stamps.keys() - stamps.keys():
                others.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
            _update(others, new)
            updating.result()
        self._stamps = stamps
        self._deleted |= now_folders | (set(dirty) - self._stamps_of(dirty).keys())
        self._find_converted(
            [tracked, others], {*touched, *dirty, *new, *(self._converted if self._seen is None else ())}
        )

        self._state = self._read_git_folder()
        private = [os.path.join(self._root, folder, ".git") for folder in self._nested]
        elsewhere = time.time_ns() if os.path.exists(os.path.join(self._git_dir, "worktrees")) else 0
        stamped = [stamp_of(status) for path in private for _, _, status in walk("", path)]
        inner = self._open_submodules()
        stamped += self._stamps_of(sorted(self._converted)).values()
        indexes = self._index, _checksum(self._tracked), _checksum(self._untracked)
        seen, self._seen = self._seen, (indexes, self._state, self._empty, stamped, elsewhere, list(inner))
        changes = [each.look(limit) for each in inner.values()]
        return seen != self._seen or any(changes)

    def _adopt_index(self, tracked: Git) -> set[str]:
        """Copy the agent's index if it has changed. Returns the files whose change the copy would hide."""
        theirs = os.path.join(self._git_dir, "index")
        # A tracked file that was deleted has left our copy. If it comes back, it counts even though it is ignored.
        is_back = any(not stat.S_ISDIR(stamp[1]) for stamp in self._stamps_of(self._deleted).values())
        if (checksum := _checksum(theirs)) == self._index and not is_back:
            return set()
        first, self._index, self._deleted = self._index is None, checksum, set()
        touched = set(_modified(tracked)) if self._attributes else set()
        for name in ("staged", "tracked"):
            _remove(copy := os.path.join(self._own, name))
            with suppress(FileNotFoundError):
                shutil.copy2(theirs, copy)  # with its time, by which git knows what it may trust
        listing = "\0" + tracked.run("ls-files", "-z", "-v", "--stage") if checksum else ""
        if re.search("\0([hsS]|. 160000) ", listing):
            packing.uncover(tracked)
            listing = "\0" + tracked.run("ls-files", "-z", "-v", "--stage")
        self._submodules = re.findall("\0. 160000 [^\t]*\t([^\0]*)", listing) if " 160000 " in listing else []
        paths = {entry[entry.find("\t") + 1 :] for entry in listing.split("\0") if entry}
        if paths != self._paths:
            touched |= set() if first else paths - self._paths
            self._paths, self._folders = paths, _folders_of(paths)
            self._attribute_files = [path for path in paths if path.endswith(".gitattributes")]
        return touched

    def _list_untracked(self, tracked: Git) -> list[str]:
        """List the untracked files, those in nested repositories too, and note the nested and the empty folders."""
        top = tracked.lines(*_UNTRACKED, "--directory")
        found = folders = [path for path in top if path[-1] == "/"]
        files, nested = [path for path in top if path[-1] != "/"], []
        if folders:
            found = tracked.lines(*_UNTRACKED, "--", *(folders if len(folders) < _MOST_PATHSPECS else ()))
        opened = self._git.using(GIT_INDEX_FILE=os.path.join(self._own, "nested"))
        while found:
            files += [path for path in found if path[-1] != "/"]
            if not (repositories := [path for path in found if path[-1] == "/" and path not in nested]):
                break
            nested += repositories
            _remove(os.path.join(self._own, "nested"))
            packing.look_into(opened, repositories)
            found = opened.lines(*_UNTRACKED, "--", *repositories)
        holding = _folders_of(files)
        self._empty = [empty for folder in folders for empty in self._empty_in(folder[:-1], holding)]
        nested += [f"{path}/" for path in self._folders if os.access(f"{self._root}/{path}/.git/.", os.F_OK)]
        if not self.repository and os.path.lexists(os.path.join(self._root, ".git")):
            nested.append("")
        self._nested = sorted(nested)
        return files

    def _empty_in(self, folder: str, holding: set[str]) -> Iterator[str]:
        """The folders at or below this one that have no file at any depth. `holding` are known to have some."""
        path = os.path.join(self._root, folder)
        if folder not in holding:
            if all(stat.S_ISDIR(status.st_mode) for _, _, status in walk("", path)):
                yield from (name for name, _, _ in walk(folder, path))
            return
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
            inner = [each.name for each in entries if each.is_dir(follow_symlinks=False) and each.name != ".git"]
            for name in sorted(inner):
                yield from self._empty_in(f"{folder}/{name}", holding)

    def _stamps_of(self, paths: Iterable[str]) -> dict[str, Stamp]:
        stamps = {}
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                stamps[path] = stamp_of(os.lstat(f"{self._root}/{path}"))
        return stamps

    def _read_attributes(self, untracked: list[str]) -> dict[str, bytes]:
        found = {}
        for name in (*self._attribute_files, *(path for path in untracked if path.endswith(".gitattributes"))):
            if os.path.isfile(path := os.path.join(self._root, name)):
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    found[name] = hashlib.file_digest(file, "sha256").digest()
        return found

    def _find_converted(self, indexes: list[Git], changed: set[str]) -> None:
        if not (self._attributes or re.search(rb"(?i)autocrlf", self._state.get("config", b""))):
            self._converted = set()
        elif changed:
            paths = changed | self._converted
            only = sorted(paths) if len(paths) < _MOST_PATHSPECS else []
            self._converted = {path for git in indexes for path in packing.converted(git, only)}

    def _read_git_folder(self) -> dict[str, bytes]:
        state = {}
        for top in sorted(set(os.listdir(self._git_dir)) - _NOT_STATE):
            for name, path, status in walk(top, os.path.join(self._git_dir, top)):
                if stat.S_ISREG(status.st_mode) and not name.endswith(".lock"):
                    with suppress(FileNotFoundError), open(path, "rb") as file:
                        state[name] = file.read()
        return state

    def _open_submodules(self) -> dict[str, "Freezer"]:
        self._inner = {
            path: self._inner.get(path)
            or Freezer(self._workspace, os.path.join(self._path, path), self._home, self._env, repository=True)
            for path in self._submodules
            if self._git.inner(path)
        }
        return self._inner

    def freeze(self, folder: str) -> Frozen:
        """Keep what the last look saw, in a new folder."""
        git_dir = os.path.join(folder, "git")
        os.makedirs(os.path.join(git_dir, "refs"))
        for name, content in self._state.items():
            os.makedirs(os.path.dirname(path := os.path.join(git_dir, name)), exist_ok=True)
            with open(path, "wb") as file:
                file.write(content)
        for name in _LINKED:
            if os.path.exists(shared := os.path.join(self._git_dir, name)):
                os.symlink(shared, os.path.join(git_dir, name))
        for name, target in (("tracked", "tracked"), ("untracked", "untracked"), ("staged", "git/index")):
            with suppress(FileNotFoundError):  # Git never writes into an index. It puts a new file in its place.
                os.link(os.path.join(self._own, name), os.path.join(folder, target))
        few = len(self._from_setup) <= MOST_FROM_SETUP
        kept = sorted(self._converted | (self._from_setup if few else self._from_setup & self._paths))
        for name in kept:
            os.makedirs(os.path.dirname(path := os.path.join(folder, "kept", name)), exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(os.path.join(self._root, name), path, follow_symlinks=False)
        inner = [each.freeze(os.path.join(folder, str(number))) for number, each in enumerate(self._inner.values())]
        git = self._git.using(GIT_DIR=git_dir)
        return Frozen(self._path, folder, git, self.repository, self._nested, self._empty, kept, inner)


def _checksum(index: str) -> bytes:
    """What differs once an index has changed. Empty if there is none."""
    with suppress(FileNotFoundError), open(index, "rb") as file:
        status = os.fstat(file.fileno())
        file.seek(max(0, status.st_size - 20))
        checksum = file.read()
        return checksum if any(checksum) else repr(stamp_of(status)).encode()  # `index.skipHash` leaves zeros.
    return b""


def _modified(git: Git) -> list[str]:
    return list(dict.fromkeys(git.lines("diff-files", "--name-only", "--ignore-submodules=dirty", "-z")))


def _update(git: Git, paths: Collection[str]) -> None:
    """Put these files into the index as they are now. A running program may delete one just as git opens it."""
    for tries_left in (2, 1, 0) if paths else ():
        try:
            git.run(*_UPDATE, stdin=paths)
            return
        except Problem:
            if not tries_left:
                raise
        # Git refuses a path that has come to lie behind a link.
        real = os.path.realpath(git.root)
        parents = {path: os.path.join(real, os.path.dirname(path)).rstrip("/") for path in paths}
        behind = {path for path, parent in parents.items() if os.path.realpath(parent) != parent}
        behind |= {path for path in paths if os.path.isdir(os.path.join(real, path)) and not git.inner(path)}
        behind -= {path for path in paths if os.path.islink(os.path.join(parents[path], os.path.basename(path)))}
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=behind)
        paths = [path for path in paths if path not in behind]


def _folders_of(paths: Iterable[str]) -> set[str]:
    folders = {path.rpartition("/")[0] for path in paths}
    for folder in list(folders):
        while (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return folders - {""}


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
