"""Copies the toolbox out of our image. This file's text is run there, so it stands alone.

Debian's programs are not relocatable. Each is copied with its libraries, and gets a script that runs it under our own
dynamic linker, so that it depends on nothing in the image but /bin/sh.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PATH = "/opt/sandboxd"
USER, HOME = 1000, "/sandbox/home"
_HARNESSES = "/opt/harnesses"
_PROGRAMS = "git-lfs rg fd jq bash curl tar gzip find xargs grep sed awk diff cmp ps"
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_GIT = f"""\
export GIT_EXEC_PATH={PATH}/lib/git-core GIT_TEMPLATE_DIR="${{GIT_TEMPLATE_DIR-{PATH}/share/git-templates}}"
"""


def with_user(passwd: str, group: str, has_bash: bool) -> tuple[str, str]:
    """An image's /etc/passwd and /etc/group, with an entry for the sandbox's user. One that exists keeps its name."""

    def rows(text: str) -> list[list[str]]:
        return [line.split(":") for line in text.splitlines() if line.strip()]

    def name(table: list[list[str]]) -> str:
        free = "sandboxd" if any(row[0] == "agent" for row in table) else "agent"
        return next((row[0] for row in table if row[2:3] == [str(USER)]), free)

    users, groups = rows(passwd), rows(group)
    user = [name(users), "x", str(USER), str(USER), "", HOME, "/bin/bash" if has_bash else f"{PATH}/bin/bash"]
    users = [*(row for row in users if row[2:3] != [str(USER)]), user]
    if not any(row[2:3] == [str(USER)] for row in groups):
        groups.append([name(groups), "x", str(USER), ""])
    return "".join(f"{':'.join(row)}\n" for row in users), "".join(f"{':'.join(row)}\n" for row in groups)


def _script(path: str, text: str) -> None:
    Path(PATH, path).parent.mkdir(parents=True, exist_ok=True)
    Path(PATH, path).write_text(f"#!/bin/sh\n{text}\n")
    Path(PATH, path).chmod(0o755)


def _copy_libraries(*programs: str) -> None:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for name, path in re.findall(r"^\t(\S+) => (/\S+)", listing, re.M):
        if not path.startswith(_HARNESSES) and not os.path.exists(copy := f"{PATH}/lib/{os.path.basename(name)}"):
            shutil.copy(path, copy)


def _linked(program: str, name: str = '"$0"', libraries: str = "") -> str:
    """The words that run a program under our dynamic linker, with `name` as its argv[0]."""
    return f"exec {PATH}/lib/ld.so --library-path {libraries}{PATH}/lib --argv0 {name} {program}"


def _add(source: str, script: str, before: str = "", name: str = '"$0"') -> None:
    copy = f"{PATH}/libexec/{os.path.basename(script)}"
    shutil.copy(source, copy)
    _copy_libraries(source)
    _script(script, f'{before}{_linked(copy, name)} "$@"')


def _add_python() -> None:
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("config-*", "test", "EXTERNALLY-MANAGED", "sitecustomize.*")
    shutil.copytree(library, f"{PATH}/lib/{_PYTHON}", ignore=unused, ignore_dangling_symlinks=True)
    _copy_libraries(*map(str, library.glob("lib-dynload/*.so")))
    # Python finds its library from argv[0], which is also what `sys.executable` becomes.
    _add(sys.executable, "bin/python3", name=f"{PATH}/bin/python3")


def _add_git() -> None:
    core = Path(PATH, "lib/git-core")
    shutil.copytree("/usr/lib/git-core", core, symlinks=True)
    shutil.copytree("/usr/share/git-core/templates", f"{PATH}/share/git-templates")
    for program in sorted(core.iterdir()):
        if not program.is_symlink() and program.is_file() and program.read_bytes().startswith(b"\x7fELF"):
            _add(str(program), f"lib/git-core/{program.name}", _GIT)
    Path(PATH, "git").mkdir()
    for name in ("git", "git-upload-pack", "git-receive-pack"):
        for folder in ("bin", "git"):
            Path(PATH, folder, name).symlink_to(core / "git")


def _add_harnesses() -> None:
    copy = f"{PATH}/harnesses"
    shutil.copytree(_HARNESSES, copy, symlinks=True)
    for name in ("node", "npm", "npx", "corepack"):
        Path(copy, "bin", name).unlink()
        Path(PATH, "bin", name).symlink_to(f"{copy}/node/bin/{name}")
    for name in ("pnpm", "yarn"):
        _script(f"bin/{name}", f'exec {PATH}/bin/corepack {name} "$@"')
    if Path(copy, "bin/pi").exists():  # The image may lack the C++ library that Node needs.
        _copy_libraries(f"{_HARNESSES}/node/bin/node")
        node = _linked(f"{copy}/node/bin/node", "node", f"{copy}/node/lib:")
        _script("harnesses/bin/pi", f'{node} {copy}/pi/bin/pi "$@"')


def _fill(enter: str) -> None:
    for folder in ("bin", "lib", "libexec", "share"):
        Path(PATH, folder).mkdir()
    listing = subprocess.run(["ldd", sys.executable], capture_output=True, text=True, check=True).stdout
    [linker] = re.findall(r"^\t(/\S+/ld-\S+) \(", listing, re.M)
    shutil.copy(linker, f"{PATH}/lib/ld.so")
    _add_python()
    _add_git()
    for name in _PROGRAMS.split():
        if source := shutil.which(name, path="/usr/local/bin:/usr/bin:/bin"):
            _add(source, f"bin/{name}")
    _add_harnesses()
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", f"{PATH}/share")
    _script("enter", f"toolbox={PATH} linker={linker}\n{enter}")


def _add_accounts(folder: Path) -> None:
    """Add the sandbox's user to the copies of an image's files that a pod has put in `folder`."""
    files = [folder / "passwd", folder / "group"]
    passwd, group = (file.read_text(errors="surrogateescape") for file in files)
    for file, text in zip(files, with_user(passwd, group, (folder / "bash").exists()), strict=True):
        file.write_text(text, errors="surrogateescape")


def main(enter: str, accounts: str | None = None) -> None:
    """Fill the toolbox unless that is done. Several may try at once, and any may be killed."""
    if not os.path.isdir(_HARNESSES):
        sys.exit(f"it has no {_HARNESSES}, so it is not a sandboxd image")
    os.umask(0o022)
    fcntl.flock(os.open(PATH, os.O_RDONLY), fcntl.LOCK_EX)
    if not (done := Path(PATH, "complete")).exists():
        for left in Path(PATH).iterdir():
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        _fill(enter)
        if not accounts:  # A volume outlives a power cut, and a pod's folder does not.
            subprocess.run(["sync", "--file-system", PATH], check=True)
        done.touch()
    if accounts:
        _add_accounts(Path(accounts))


if __name__ == "__main__":
    main(*sys.argv[1:])
