"""Where a runner works, and where it keeps things."""

from collections.abc import Sequence
from pathlib import Path

from sandboxd.errors import Forbidden, Invalid


class Settings:
    def __init__(
        self,
        *,
        root: Path,
        workspace: Path | None,
        isolated: bool,
        bundle: Path,
        bypass_permissions: bool = False,
        folders: Sequence[Path] = (),
    ) -> None:
        self.root = root
        self.workspace = workspace
        self.isolated = isolated  # false on someone's own machine
        self.bundle = bundle
        self.bypass_permissions = bypass_permissions
        self.folders = [folder.resolve() for folder in folders]
        self.homes = root / "homes"
        self.home = root / "home"
        self.exports = root / "exports.json"
        self.spool = root / "spool"
        self.copies = root / "copies"

    def folder(self, cwd: str | None) -> Path:
        """The folder in which to run something that asked for `cwd`."""
        if self.workspace:
            path = self.workspace / (cwd or "")
        else:
            path = Path(*self.folders[:1], cwd or "").resolve()
            if not any(map(path.is_relative_to, self.folders)):
                raise Forbidden(
                    "folder_not_shared", f"{cwd} is outside the folders that `sandboxd host` was started with."
                )
        if not path.is_dir():
            raise Invalid("no_such_folder", f"There is no folder {path}.")
        return path

    def checkout_of(self, cwd: Path) -> Path:
        """The whole tree that a thread in `cwd` works on."""
        if self.workspace:
            return self.workspace
        shared = (path for path in (cwd, *cwd.parents) if any(map(path.is_relative_to, self.folders)))
        return next((path for path in shared if (path / ".git").exists()), cwd)
