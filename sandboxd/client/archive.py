"""Files as a tar stream, in constant memory. Both ends of `sandbox cp` run this, and neither trusts the other."""

import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Self

from sandboxd.errors import Invalid, NotFound, Problem

CHUNK = 2**20
_EXTENDED = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)


def name_of(source: str) -> str:
    """What a copy of `source` is called inside a folder. `.` means that the contents go into the folder itself."""
    name = os.path.basename(source.rstrip("/"))
    return "." if name in ("", "..") else name


@contextmanager
def _reported(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else Invalid
        raise kind("copy_failed", f"cannot {verb} {path}: {error.strerror or error}") from None


def pack(source: str) -> Iterator[bytes]:
    """Writes `source` as a tar stream.

    `source` itself is followed if it is a link; links under it are copied as links. Sockets and devices are not.
    """
    with _reported("read", source):
        mode = os.stat(source).st_mode
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise Invalid("copy_failed", f"{source} is neither a file nor a folder")
    return _batched(_entries(os.path.realpath(source), name_of(source)))


def _batched(pieces: Iterator[bytes]) -> Iterator[bytes]:
    batch = b""
    for piece in pieces:
        batch += piece
        if len(batch) >= CHUNK // 16:
            yield batch
            batch = b""
    yield batch + bytes(2 * tarfile.BLOCKSIZE)


def _entries(path: str, name: str) -> Iterator[bytes]:
    with _reported("read", path):
        facts = os.lstat(path)
        entry = tarfile.TarInfo(name)
        entry.mode, entry.mtime = stat.S_IMODE(facts.st_mode), int(facts.st_mtime)
        if stat.S_ISLNK(facts.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
            yield entry.tobuf()
        elif stat.S_ISDIR(facts.st_mode):
            entry.type = tarfile.DIRTYPE
            yield entry.tobuf()
            for child in sorted(os.listdir(path)):
                yield from _entries(os.path.join(path, child), f"{name}/{child}")
        elif stat.S_ISREG(facts.st_mode):
            with open(path, "rb", buffering=0) as file:
                left = entry.size = facts.st_size
                yield entry.tobuf()
                while left:
                    if not (data := file.read(min(left, CHUNK))):
                        raise OSError("it shrank while it was copied")
                    left -= len(data)
                    yield data
            yield bytes(-entry.size % tarfile.BLOCKSIZE)


class _TarMember(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:  # the library takes a stream that breaks off here for a whole one
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        if self.type in _EXTENDED and self.size > CHUNK:  # the library would read it into memory
            raise tarfile.ReadError("a header is over 1 MiB")
        entry: Self = super()._proc_member(archive)  # type: ignore[misc]
        return entry


def unpack(stream: IO[bytes], destination: str, name: str | None = None) -> None:
    """Extracts a tar stream as `cp -r` copies: into `destination` if that is a folder, else as it.

    Only what is under `name` is accepted.

    No link below the destination is ever followed, and a file replaces another only once it is whole.
    """
    if destination.endswith("/"):
        with _reported("write", destination):
            os.makedirs(destination, exist_ok=True)
    folder = os.path.realpath(destination)
    folder, rename = (folder, None) if os.path.isdir(folder) else os.path.split(folder)
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK // 8, tarinfo=_TarMember) as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                top, *below = entry.name.split("/")
                if rename and name is None:
                    name = top
                if name not in (None, top) or top in ("", "..") or ".." in below or "\0" in entry.name + entry.linkname:
                    raise Invalid("copy_failed", f"refused {entry.name!r}, which is not part of what was asked for")
                parts = [part for part in (rename or top, *below) if part not in ("", ".")]
                if name and entry.issym() and set(below) <= {"", "."}:
                    raise Invalid("copy_failed", f"refused to make {destination} a link")
                if parts:
                    with _reported("write", os.path.join(folder, *parts)), _opened(folder, parts[:-1]) as parent:
                        _make(archive, entry, parts[-1], parent)
    except tarfile.TarError as error:
        raise Invalid("copy_failed", f"the copy broke off, or is not a tar stream ({error})") from None


@contextmanager
def _opened(folder: str, parts: list[str]) -> Iterator[int]:
    opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=opened)
            opened, outer = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened), opened
            os.close(outer)
        yield opened
    finally:
        os.close(opened)


def _make(archive: tarfile.TarFile, entry: tarfile.TarInfo, name: str, parent: int) -> None:
    if entry.isdir():
        try:
            os.mkdir(name, entry.mode & 0o777 | 0o700, dir_fd=parent)
        except FileExistsError:
            os.close(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent))
        return
    draft = f".sandboxd-{os.urandom(6).hex()}"
    try:
        if entry.issym():
            os.symlink(entry.linkname, draft, dir_fd=parent)
        elif entry.isreg() and (content := archive.extractfile(entry)):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, entry.mode & 0o777, dir_fd=parent), "wb") as file:
                shutil.copyfileobj(content, file, CHUNK // 8)
            with suppress(OverflowError, ValueError):
                os.utime(draft, (entry.mtime, entry.mtime), dir_fd=parent)
        else:
            raise OSError("only files, folders and symbolic links can be copied")
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
        raise


def main() -> None:
    """The sandbox's end: `pack PATH` or `unpack PATH`. A problem is its status and its message, on standard error."""
    verb, path = sys.argv[1:]
    try:
        if verb == "pack":
            sys.stdout.buffer.writelines(pack(path))
        else:
            unpack(sys.stdin.buffer, path)
    except Problem as problem:
        sys.exit(f"{problem.status} {problem.message}")
