"""Free space on the data folder's disk. Large writes stop early, so that small ones, such as a stop, still fit."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandboxd.errors import NoRoom

_MIB = 2**20
_RESERVE = 4 * _MIB


class Room:
    """Checks the free space on a folder's disk, and holds a little in reserve."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._reserve = directory / "reserve"

    @property
    def free(self) -> int:
        return shutil.disk_usage(self._directory).free

    @property
    def total(self) -> int:
        return shutil.disk_usage(self._directory).total

    @property
    def kept(self) -> int:
        """What a large write must leave free."""
        return min(max(self.total // 100, 16 * _MIB), 256 * _MIB)

    def fits(self, size: int) -> bool:
        return self.free - size >= self.kept

    def require(self, size: int) -> None:
        if not self.fits(size):
            raise self.refusal("has no room for this")

    @property
    def is_full(self) -> bool:
        return self.free < self.kept // 2

    def refuse_if_full(self) -> None:
        if self.is_full:
            raise self.refusal()

    def refusal(self, how: str = "is full") -> NoRoom:
        figures = f"{self.free // _MIB} MiB are free, and {self.kept // _MIB} MiB are kept for stopping threads"
        return NoRoom("disk_full", f"the disk of the server's data folder {how} ({figures}); free or add space there")

    @contextmanager
    def named(self) -> Iterator[None]:
        """Turns the system's error for a full disk into ours."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self.refusal() from error
            raise

    def hold_reserve(self) -> None:
        """Sets space aside in a file, since another program may fill the disk to its last byte."""
        if not self._reserve.exists() and self.fits(0):
            with suppress(OSError):
                self._reserve.write_bytes(os.urandom(_RESERVE))  # Zeros take no space on a disk that compresses.

    def spend_reserve(self) -> bool:
        """Delete the reserve file to free its space. False if it is gone already."""
        try:
            self._reserve.unlink()
        except FileNotFoundError:
            return False
        return True
