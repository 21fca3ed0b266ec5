"""Reads a checkout's files with care, and keeps the account of what was loaded from it and what was not."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sandboxd.harnesses.channel import Json

LARGEST_FILE = 2**20
MOST_FILES = 2000
"""How many entries are looked at below one folder."""
NO_SHELL = "it runs commands, and this role has no shell"


@dataclass
class Checkout:
    """The files that configure agents: the workspace's, or a copy of another commit's."""

    root: Path
    cwd: Path
    """The thread's folder within `root`."""
    workspace: Path
    """The root of the tree that the thread works on."""
    loaded: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def around(cls, cwd: Path) -> "Checkout":
        cwd = cwd.resolve()
        root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
        return cls(root, cwd, root)

    @property
    def folders(self) -> list[Path]:
        """From the root down to the thread's folder."""
        return [folder for folder in (*reversed(self.cwd.parents), self.cwd) if folder.is_relative_to(self.root)]

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    def in_workspace(self, path: Path) -> Path:
        return self.workspace / path.relative_to(self.root)

    def load(self, path: Path, part: str = "") -> None:
        self.loaded.append(f"{self.name(path)} {part and f'({part})'}".strip())

    def skip(self, path: Path, why: str, part: str = "") -> None:
        self.skipped.append(f"{self.name(path)}{part and f' ({part})'}: {why}")

    def has(self, path: Path) -> bool:
        """Whether this exists, and no link takes it out of the repository, as to the runner's own files."""
        return os.path.exists(path) and path.resolve().is_relative_to(self.root)

    def holds(self, path: Path) -> bool:
        """As `has`, and a link that fails is noted."""
        if not os.path.lexists(path):
            return False
        if not (inside := self.has(path)):
            self.skip(path, "it is a link to nothing in the repository")
        return inside

    def find(self, *names: str) -> list[Path]:
        """Those of these paths that exist in any of `folders`, the nearest last."""
        return [folder / name for folder in self.folders for name in names if self.holds(folder / name)]

    def walk(self, top: Path, stop_at: str | None = None) -> Iterator[Path]:
        """The files below a folder, but for hidden ones. A folder that has the file `stop_at` gives only that."""
        waiting, seen, count = [top], set(), 0
        while waiting:
            folder = waiting.pop(0)
            if folder.resolve() in seen or not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
                continue
            seen.add(folder.resolve())
            entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
            entries = [path for path in entries if path.name.lower() == stop_at and folder != top][:1] or entries
            for path in entries:
                if (count := count + 1) > MOST_FILES:
                    return self.skip(top, f"only its first {MOST_FILES} files are read")
                if path.name != "node_modules" and self.holds(path):
                    if path.is_dir():
                        waiting.append(path)
                    else:
                        yield path

    def text(self, path: Path) -> str | None:
        """A regular file's text with plain line ends, or None after noting why not."""
        try:
            if not path.is_file():  # A pipe would block the runner.
                self.skip(path, "it is not a file")
                return None
            with path.open("rb") as file:
                data = file.read(LARGEST_FILE + 1)
        except OSError as error:
            self.skip(path, f"it cannot be read ({error.strerror})")
            return None
        if len(data) > LARGEST_FILE:
            self.skip(path, f"it is larger than {LARGEST_FILE // 2**20} MiB")
        elif b"\0" in data:
            self.skip(path, "it is not UTF-8 text; save it as UTF-8")
        else:
            return data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
        return None

    def table(self, path: Path) -> Json:
        """A JSON or TOML file's top level. Empty, after noting why, if it cannot be read."""
        if not (text := self.text(path) or "").strip():
            return {}
        try:
            if path.suffix == ".toml":
                import tomllib  # Few threads need it.

                return dict(json.loads(json.dumps(tomllib.loads(text), default=str)))
            if isinstance(value := json.loads(text), dict):
                return value
            self.skip(path, "it must hold one JSON object")
        except (ValueError, RecursionError) as error:
            self.skip(path, f"it is not valid {path.suffix[1:].upper()} ({error})")
        return {}


def texts(value: object) -> list[str]:
    """The strings of a list in someone's file, whatever is really there."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def subtable(table: Json, key: str) -> Json:
    """A table within a table of someone's file, whatever is really there."""
    return value if isinstance(value := table.get(key), dict) else {}


def variables(value: object) -> dict[str, str]:
    """A table of variables or headers in someone's file. Numbers and flags become text."""
    pairs = value.items() if isinstance(value, dict) else ()
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in pairs if isinstance(v, str | int | float)}
