"""A set of files, stored as what is new since the layer before. A file that only grew costs its new bytes.

A layer names every file of the set: a line of JSON for each, followed by the bytes that it adds.
"""

import hashlib
import json
import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from sandboxd.errors import Invalid

Digests = dict[str, str]
"""The mode, size and hash of each file of a layer, by its name."""
_CHUNK = 2**18
_LONGEST_LINE = 2**16
_TICK_NS = 20_000_000
"""A file that changed this recently may change again, and keep its times."""

Stamp = tuple[int, ...]


def stamp_of(status: os.stat_result) -> Stamp:
    """What differs once a file has changed. For a file that has only just changed, it never comes out the same."""
    now = time.time_ns()
    racy = now if now - status.st_ctime_ns < _TICK_NS else 0
    return status.st_size, status.st_mode, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, racy


def walk(name: str, path: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield the name, path and status of a file, or of a folder and all that it holds. No link is followed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(path)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield name, path, status
        for inner in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else ():
            yield from walk(f"{name.rstrip('/')}/{inner}", os.path.join(path, inner))


def write(files: Mapping[str, str], earlier: Digests, output: IO[bytes]) -> Digests:
    """Write a layer on top of the one that gave `earlier`. `files` has the path of each file or folder, by its name."""
    digests: Digests = {}

    def describe(name: str, mode: int, kept: int = 0, added: int = 0, link: str = "") -> None:
        output.write(json.dumps([name, mode, kept, added, link]).encode() + b"\n")

    for name, path, status in (found for top in sorted(files) for found in walk(top, files[top])):
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(status.st_mode):
                describe(name, status.st_mode, link=os.readlink(path) if stat.S_ISLNK(status.st_mode) else "")
                continue
            with open(path, "rb") as file:
                size, digest = os.fstat(file.fileno()).st_size, hashlib.sha256()
                _, length, known = earlier.get(name, "0 0 none").split()
                for chunk in _read(file, kept := min(int(length), size)):
                    digest.update(chunk)
                if digest.hexdigest() != known:
                    kept, digest = file.seek(0), hashlib.sha256()
                describe(name, status.st_mode, kept, size - kept)
                for chunk in _read(file, size - kept):
                    digest.update(chunk)
                    output.write(chunk)
            digests[name] = f"{status.st_mode} {size} {digest.hexdigest()}"
    return digests


def _read(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0:
        if not (chunk := file.read(min(size, _CHUNK))):
            raise OSError("a file ended early")
        size -= len(chunk)
        yield chunk


@dataclass(frozen=True)
class _Entry:
    mode: int
    link: str
    content: str | None
    """Where a regular file's bytes are."""


class Stack:
    """The files that some layers add up to. A layer may come from a sandbox, so no name in it is used as a path."""

    def __init__(self, scratch: str) -> None:
        self._folder = tempfile.mkdtemp(dir=scratch)
        self._entries: dict[str, _Entry] = {}
        self._count = 0

    def add(self, layer: IO[bytes]) -> None:
        entries = {}
        try:
            while line := layer.readline(_LONGEST_LINE):
                name, mode, kept, added, link = json.loads(line)
                content = self._extend(name, kept, added, layer) if stat.S_ISREG(mode) else None
                entries[name + ""] = _Entry(mode, link + "", content)
        except (ValueError, TypeError, KeyError, OverflowError, OSError) as error:
            raise Invalid("bad_work", f"a checkpoint is damaged ({error!r})") from None
        self._entries = entries

    def _extend(self, name: str, kept: int, added: int, layer: IO[bytes]) -> str:
        self._count += 1
        path = self._entries[name].content if kept else os.path.join(self._folder, str(self._count))
        if path is None or (kept and kept != os.path.getsize(path)):
            raise ValueError("it does not fit the one before it")
        if added or not kept:
            with open(path, "ab") as file:
                file.writelines(_read(layer, added))
        return path

    def add_to(self, archive: tarfile.TarFile, prefix: str = "") -> None:
        kinds = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}
        for name, entry in self._entries.items():
            member = tarfile.TarInfo(prefix + name)
            member.mode, member.linkname, member.mtime = stat.S_IMODE(entry.mode), entry.link, int(time.time())
            if entry.content:
                member.size = os.path.getsize(entry.content)
                with open(entry.content, "rb") as file:
                    archive.addfile(member, file)
            elif kind := kinds.get(stat.S_IFMT(entry.mode)):
                member.type = kind
                archive.addfile(member)

    def flatten(self, output: IO[bytes]) -> None:
        """Write one layer that stands for them all."""
        for name, entry in self._entries.items():
            size = os.path.getsize(entry.content) if entry.content else 0
            output.write(json.dumps([name, entry.mode, 0, size, entry.link]).encode() + b"\n")
            if entry.content:
                with open(entry.content, "rb") as file:
                    output.writelines(_read(file, size))
