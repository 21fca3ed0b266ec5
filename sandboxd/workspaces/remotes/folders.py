"""Reads one folder of a commit from a mirror, and keeps the latest that were read."""

from collections.abc import Mapping

from sandboxd.errors import TooLarge
from sandboxd.workspaces.remotes.mirror import Mirror

_FOLDER_BYTES = 64 * 2**20
_KEPT_BYTES = 128 * 2**20
_KEPT_FOLDERS = 256


class Folders:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], tuple[int, Mapping[str, bytes]]] = {}

    async def read(
        self, mirror: Mirror, commit: str, folder: str, file_bytes: int, most_files: int
    ) -> Mapping[str, bytes]:
        """The folder's regular files by relative path. One over `file_bytes` is filler of a byte more."""
        if kept := self._kept.get((commit, folder)):
            return kept[1]
        tree = await mirror.git.run(mirror.path, "ls-tree", "-rlz", commit, "--", f"{folder}/")
        if len(entries := tree.split("\0")[:-1]) > most_files:
            raise TooLarge("too_large", f"the repository's {folder}/ holds more than {most_files} files; remove some")
        small: dict[str, str] = {}
        large, total = [], 0
        for entry in entries:
            facts, _, path = entry.partition("\t")
            mode, _, sha, size = facts.split()
            if mode.startswith("100") and int(size) <= file_bytes:
                small[path.removeprefix(f"{folder}/")] = sha
                total += int(size)
            elif mode.startswith("100"):
                large.append(path.removeprefix(f"{folder}/"))
        if total > _FOLDER_BYTES:
            raise TooLarge("too_large", f"the repository's {folder}/ is larger than {_FOLDER_BYTES // 2**20} MiB")
        files = dict.fromkeys(large, bytes(file_bytes + 1)) if large else {}
        files |= dict(zip(small, await mirror.read(small.values()), strict=True)) if small else {}
        self._kept[commit, folder] = total + bool(large) * file_bytes, files
        while len(self._kept) > _KEPT_FOLDERS or sum(size for size, _ in self._kept.values()) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return files
