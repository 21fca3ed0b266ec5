"""Copies the files that configure agents out of a commit, for a thread whose checkout is an outsider's."""

import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path, PurePosixPath

from sandboxd.errors import Problem
from sandboxd.harnesses.repository import instructions
from sandboxd.harnesses.repository.checkout import Checkout

Git = Callable[[list[str], bytes], Awaitable[bytes]]
"""Runs git in the workspace with these arguments and this input, and returns its output."""
_NAMES = (".claude", ".agents", ".codex", ".pi", ".mcp.json", *instructions.NAMES)
_LARGEST = 64 * 2**20
_DEEPEST = 8


async def copy(git: Git, commit: str, workspace: Checkout, target: Path) -> Checkout:
    """Write the commit's configuration to `target`, with all that its links and imports name.

    The objects are read as they are, since attributes and filters are the checkout's to set.
    """
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    target = target.resolve()
    tree: dict[Path, tuple[str, str, int]] = {}
    for line in (await git(["ls-tree", "-rlz", "--full-tree", commit], b"")).split(b"\0")[:-1]:
        facts, _, name = os.fsdecode(line).partition("\t")
        mode, kind, sha, length = facts.split()
        if kind == "blob" and ".." not in PurePosixPath(name).parts:
            tree[target / name] = mode, sha, int(length)
    base = Checkout(target, target / workspace.cwd.relative_to(workspace.root), workspace.root)
    wanted, room = {folder / name for folder in base.folders for name in _NAMES}, _LARGEST
    for _ in range(_DEEPEST):
        starts = tuple(f"{path}/" for path in wanted)
        batch = {path: tree.pop(path) for path in list(tree) if path in wanted or str(path).startswith(starts)}
        if not batch:
            break
        if (room := room - sum(size for _, _, size in batch.values())) < 0:
            raise Problem("too_large", f"it is larger than {_LARGEST // 2**20} MiB")
        output = await git(["cat-file", "--batch"], "".join(f"{sha}\n" for _, sha, _ in batch.values()).encode())
        wanted, at = set(), 0
        for path, (mode, _, size) in batch.items():
            at = output.index(b"\n", at) + 1
            wanted |= _write(path, mode, output[at : at + size])
            at += size + 1
    return base


def _write(path: Path, mode: str, data: bytes) -> set[Path]:
    """Write one entry of a tree, and return the paths that it names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode == "120000":
        path.symlink_to(os.fsdecode(data))
        return {Path(os.path.normpath(path.parent / os.fsdecode(data)))}
    path.write_bytes(data)
    path.chmod(0o755 if mode == "100755" else 0o644)
    return {*instructions.imports(path, data.decode(errors="replace"))} if path.suffix.lower() == ".md" else set()
