"""Work that a remote does not have, as one tar file. It is what is carried, saved, compared, pulled and pushed.

| member          | holds                                                                                    |
| --------------- | ---------------------------------------------------------------------------------------- |
| `manifest.json` | a `Part` for the workspace, then one for each submodule                                  |
| `<n>.pack`      | the git objects of part n                                                                |
| `<oid>.lfs`     | an LFS object                                                                            |
| `private.tar`   | git's own files, such as settings and nested repositories; opened only inside a sandbox |
| `bases.json`    | a `Base` for each part, if the snapshot brings along what it builds on                   |
| `<n>.base`      | the git objects of base n                                                                |

A snapshot may come from a sandbox, so `extract` trusts nothing in it.
"""

import json
import os
import re
import shutil
import tarfile
from dataclasses import dataclass, field
from typing import IO

from sandboxd.errors import Invalid

MANIFEST, PRIVATE, BASES = "manifest.json", "private.tar", "bases.json"
LAYER, TIPS = "private.layer", "tips.json"
"""Members of a checkpoint: what is new in `private.tar`, and all the objects that each part names."""
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
MARKS = ".git/sandboxd"
"""Where a sandbox's checkout notes what it holds."""
START = "refs/sandboxd/start"
"""The carried work, in a checkout that began with some."""
_MEMBER = re.compile(r"(manifest|bases|tips)\.json|private\.(tar|layer)|[0-9]{1,5}\.(pack|base)|[0-9a-f]{64}\.lfs")
_LARGEST_MANIFEST = 16 * 2**20


def is_inside(path: str) -> bool:
    """Whether a repository may lie at this path of a workspace."""
    return not ({"..", ".git"} & set(path.lower().split("/")) or path.startswith("/"))


@dataclass
class Part:
    """The state of one repository."""

    path: str
    files: str
    """A commit of the work tree, on top of `head`; `head` itself if nothing is uncommitted."""
    head: str | None = None
    index: str | None = None
    """A commit of what is staged."""
    branch: str | None = None
    start: str | None = None
    """What the thread's changes are measured from."""
    repository: bool = True
    """False for a plain folder."""
    refs: dict[str, str] = field(default_factory=dict)
    stash: list[list[str]] = field(default_factory=list)
    """Commits with their messages, newest first."""
    needs: list[str] = field(default_factory=list)
    """Commits that the remote has and the pack builds on."""
    lfs: list[str] = field(default_factory=list)
    new: bool = False
    """It has something that the remote lacks."""

    def __post_init__(self) -> None:
        optional = [sha for sha in (self.head, self.index, self.start) if sha is not None]
        commits = [self.files, *optional, *self.refs.values(), *(sha for sha, _ in self.stash), *self.needs]
        if not (
            all(re.fullmatch("[0-9a-f]{40}", sha) for sha in commits)
            and all(re.fullmatch("[0-9a-f]{64}", oid) for oid in self.lfs)
            and all(re.fullmatch(r"refs/[^\0- ]+", name) for name in (*self.refs, self.branch or "refs/x"))
            and is_inside(self.path)
        ):
            raise ValueError("a name or an id is malformed")


@dataclass
class Base:
    """What one part builds on: all that it would otherwise need from a remote."""

    path: str
    commits: list[str] = field(default_factory=list)
    """Each stands for its whole history."""
    shallow: list[str] = field(default_factory=list)
    """Where that history ends, in a shallow clone."""
    lfs: list[str] = field(default_factory=list)


def extract(source: IO[bytes], folder: str) -> list[Part]:
    """Puts the members into `folder`."""
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for member in archive:
                if not _MEMBER.fullmatch(member.name) or not member.isfile() or member.issparse():
                    raise ValueError("it holds an unknown file")
                with open(os.path.join(folder, member.name), "wb") as file:
                    shutil.copyfileobj(archive.extractfile(member), file)  # type: ignore[arg-type]
        with open(os.path.join(folder, MANIFEST), "rb") as manifest:  # written last, so a cut shows
            parts = [Part(**fields) for fields in json.loads(manifest.read(_LARGEST_MANIFEST))]
        if parts[0].path or not all(os.path.exists(pack_of(folder, number)) for number in range(len(parts))):
            raise ValueError("a part is missing")
    except (tarfile.TarError, FileNotFoundError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise Invalid("bad_work", f"this is not a whole snapshot of a workspace ({error})") from None
    return parts


def read_tips(folder: str, parts: int) -> list[list[str]]:
    with open(os.path.join(folder, TIPS), "rb") as file:
        try:
            tips: list[list[str]] = json.loads(file.read(_LARGEST_MANIFEST))
            if len(tips) == parts and all(re.fullmatch("[0-9a-f]{40}", sha) for part in tips for sha in part):
                return tips
        except (ValueError, TypeError):
            pass
    raise Invalid("bad_work", "a checkpoint is damaged (an id is malformed)")


def pack_of(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number}.pack")


def base_of(folder: str, number: int) -> Base | None:
    """The base of the part with this number, if it has one.

    Its objects are in `base_pack_of`, unless it names no commit.
    """
    try:
        with open(os.path.join(folder, BASES), "rb") as file:
            base = Base(**json.load(file)[number])
    except (FileNotFoundError, IndexError):
        return None
    if not all(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name) for name in (*base.commits, *base.shallow, *base.lfs)):
        raise Invalid("bad_work", "this is not a whole snapshot of a workspace (an id is malformed)")
    return base


def base_pack_of(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number}.base")


def lfs_of(folder: str, oid: str) -> str:
    return os.path.join(folder, f"{oid}.lfs")
