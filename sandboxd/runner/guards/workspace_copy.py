"""Makes a read-only role's folder like the workspace again, writing only what differs.

The runner runs this file as a program, with the workspace, the copy, and `link` or `copy`. With `link`, the bulk that
checks only read stays where it is: installed packages and git's objects. The kernel must then refuse writes to them.
"""

import os
import shutil
import stat
import sys
from contextlib import suppress

_SHARED_DOT_FOLDERS = (".bin", ".pnpm", ".bun", ".store")
"""Any other in `node_modules`, such as `.cache` or `.vite`, is where a tool writes."""


def refresh(source: str, copy: str, link: bool) -> None:
    """Make the folder `copy` hold what `source` does."""
    wanted, held = _entries(source), _entries(copy)
    for name in held.keys() - wanted.keys():
        _remove(held[name])
    installed = link and (os.path.basename(source) == "node_modules" or "pyvenv.cfg" in wanted)
    for name, entry in wanted.items():
        path, old = os.path.join(copy, name), held.get(name)
        with suppress(FileNotFoundError, NotADirectoryError):  # A sibling may delete a file meanwhile.
            if entry.is_symlink():
                _link(os.readlink(entry), path, old)
            elif entry.is_file():
                _copy_file(entry, path, old)
            elif not entry.is_dir():
                _remove(old)
            elif installed and (name in _SHARED_DOT_FOLDERS or not name.startswith(".")):
                _link(entry.path, path, old)
            elif link and name == "objects" and os.path.basename(source) == ".git":
                _borrow_objects(entry.path, path, old)
            else:
                _make_folder(path, old)
                refresh(entry.path, path, link)


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}


def _remove(entry: os.DirEntry[str] | None) -> None:
    if entry and entry.is_dir(follow_symlinks=False):
        _make_folder(entry.path, entry)
        for inner in _entries(entry.path).values():
            _remove(inner)
        os.rmdir(entry)
    elif entry:
        os.unlink(entry)


def _make_folder(path: str, old: os.DirEntry[str] | None) -> None:
    """Have a folder there that can be written, and never a link to one."""
    if not (old and old.is_dir(follow_symlinks=False)):
        _remove(old)
        os.mkdir(path)
    elif ~old.stat().st_mode & stat.S_IRWXU:
        os.chmod(path, 0o755)


def _link(target: str, path: str, old: os.DirEntry[str] | None) -> None:
    if not (old and old.is_symlink() and os.readlink(old) == target):
        _remove(old)
        os.symlink(target, path)


def _copy_file(entry: os.DirEntry[str], path: str, old: os.DirEntry[str] | None) -> None:
    now = entry.stat()
    if old:
        held = old.stat(follow_symlinks=False)
        alike = (held.st_mode, held.st_size, held.st_mtime_ns) == (now.st_mode, now.st_size, now.st_mtime_ns)
        if alike and held.st_ctime_ns > now.st_ctime_ns:  # Archives and `cp -p` keep a changed file's mtime.
            return
    _remove(old)
    shutil.copyfile(entry.path, path)
    os.chmod(path, stat.S_IMODE(now.st_mode))
    os.utime(path, ns=(now.st_atime_ns, now.st_mtime_ns))


def _borrow_objects(objects: str, path: str, old: os.DirEntry[str] | None) -> None:
    _remove(old)
    for folder in ("info", "pack"):
        os.makedirs(os.path.join(path, folder))
    with open(os.path.join(path, "info/alternates"), "wb") as alternates:
        alternates.write(os.fsencode(objects) + b"\n")


if __name__ == "__main__":
    try:
        refresh(sys.argv[1], sys.argv[2], sys.argv[3] == "link")
    except OSError as error:
        sys.exit(str(error))
