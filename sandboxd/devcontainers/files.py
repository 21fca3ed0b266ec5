"""A repository's files, from which no path and no link leads out."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sandboxd.errors import Invalid

LARGEST_FILE = 256 * 2**10
_MOST_LINKS = 40
_SCRIPT = re.compile(r"\.(ba)?sh$|(^|/)[\w-]+$")


def invalid(message: str) -> Invalid:
    return Invalid("devcontainer", message)


@dataclass(frozen=True)
class Entry:
    kind: Literal["file", "executable", "link"]
    size: int
    id: str
    """What `RepositoryFiles` reads it by: a blob's id, or a path on a disk."""


class RepositoryFiles:
    """Paths are relative to the repository's root, which is the empty path."""

    def __init__(self, entries: Mapping[str, Entry], read: Callable[[Entry], bytes]) -> None:
        """`read` gives a file's content, or a link's target."""
        self.entries, self._read = entries, read
        self._contents: dict[Entry, bytes] = {}

    @cached_property
    def _folders(self) -> set[str]:
        folders = {""}
        for path in self.entries:
            while (path := posixpath.dirname(path)) not in folders:
                folders.add(path)
        return folders

    def content(self, entry: Entry) -> bytes:
        if entry not in self._contents:
            self._contents[entry] = self._read(entry)
        return self._contents[entry]

    def find(self, path: str, folder: str = "") -> str | None:
        """Where `path` leads from `folder`, through any links. None if that is outside the repository."""
        if path.startswith(("/", "~")):
            return None
        reached: list[str] = []
        ahead, links = f"{folder}/{path}".split("/")[::-1], 0
        while ahead:
            if (part := ahead.pop()) == "..":
                if not reached:
                    return None
                reached.pop()
            elif part not in ("", "."):
                entry = self.entries.get("/".join([*reached, part]))
                if entry is None or entry.kind != "link":
                    reached.append(part)
                    continue
                links += 1
                target = self.content(entry).decode(errors="replace") if entry.size < 4096 else "/"
                if target.startswith("/") or links > _MOST_LINKS:
                    return None
                ahead += target.split("/")[::-1]
        return "/".join(reached)

    def inside(self, path: str, folder: str, what: str) -> str:
        """As `find`, but a path that leads out is refused."""
        if (found := self.find(path, folder)) is None:
            raise invalid(f"{what} {path[:200]} leads outside the repository")
        return found

    def has(self, path: str) -> bool:
        return self.find(path) in self.entries

    def has_folder(self, path: str) -> bool:
        return self.find(path) in self._folders

    def under(self, folder: str) -> dict[str, Entry]:
        """All that lies in a folder, by its path within it."""
        prefix = f"{folder}/" if folder else ""
        return {path.removeprefix(prefix): entry for path, entry in self.entries.items() if path.startswith(prefix)}

    def text(self, path: str, largest: int = LARGEST_FILE) -> str:
        """A file's text, with plain line ends."""
        if (entry := self.entries.get(self.inside(path, "", "the file"))) is None:
            raise invalid(f"{path[:200]} is not in the repository")
        if entry.size > largest:
            raise invalid(f"{path} has more than {largest} bytes")
        try:
            text = self.content(entry).decode("utf-8-sig")
        except UnicodeError:
            raise invalid(f"{path} is not UTF-8; save it as that") from None
        if "\0" in text:
            raise invalid(f"{path} is not UTF-8 text; save it as that")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def with_scripts(self, command: str) -> str:
        """A command, followed by the text of each shell script that it names."""
        named = (self.find(word) or "" for word in re.findall(r"[\w./-]+", command)[:200])
        scripts = (self.entries[path] for path in dict.fromkeys(named) if path in self.entries and _SCRIPT.search(path))
        texts = [self.content(entry).decode(errors="replace") for entry in scripts if entry.size <= LARGEST_FILE]
        return "\n".join([command, *texts])


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/") or not folder
