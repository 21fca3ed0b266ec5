"""Where definitions are kept: raw bytes by name, so that an edit can leave every other byte alone."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from sandboxd.errors import Conflict

MAX_DEFINITION_BYTES = 256 * 1024
MAX_SKILL_BYTES = 8 * 2**20


class Files(Protocol):
    """One folder of definitions. Names are relative: `reviewer.md`, `skills/sql/SKILL.md`."""

    def list(self) -> list[str]: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...

    def path(self, name: str) -> str:
        """Where a person finds that file."""


class DirectoryFiles:
    """A folder on disk, which need not exist yet."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def list(self) -> list[str]:
        # Each skill is walked on its own, because a skill's folder is often a link to a shared one.
        skills = (file for skill in self._directory.glob("skills/*") for file in skill.rglob("*"))
        found = [*self._directory.glob("*"), *skills]
        return [file.relative_to(self._directory).as_posix() for file in found if file.is_file()]

    def read(self, name: str) -> bytes | None:
        try:
            with (self._directory / name).open("rb") as file:
                return file.read(MAX_SKILL_BYTES + 1)  # enough to see that it is too large
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        target = (self._directory / name).resolve()  # a link into someone's dotfiles stays a link
        draft = target.with_name(f".{uuid.uuid4().hex}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        except OSError as error:
            raise Conflict("read_only", f"cannot write {target}: {error.strerror}") from error

    def remove(self, name: str) -> None:
        try:
            (self._directory / name).unlink(missing_ok=True)
        except OSError as error:
            raise Conflict("read_only", f"cannot remove {self.path(name)}: {error.strerror}") from error

    def path(self, name: str) -> str:
        return str(self._directory / name)


class SnapshotFiles:
    """Files that were read elsewhere, such as a folder of a repository at one commit."""

    def __init__(self, files: Mapping[str, bytes], prefix: str) -> None:
        self._files = files
        self._prefix = prefix

    def list(self) -> list[str]:
        return [*self._files]

    def read(self, name: str) -> bytes | None:
        return self._files.get(name)

    def write(self, name: str, data: bytes) -> None:
        raise Conflict("read_only", f"{self.path(name)} cannot be changed from here; edit it where it is kept")

    def remove(self, name: str) -> None:
        self.write(name, b"")

    def path(self, name: str) -> str:
        return self._prefix + name
