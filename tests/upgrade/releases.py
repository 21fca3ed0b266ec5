"""The released versions of sandboxd, and their code out of this repository's history."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    version: str
    format: str
    """The number of its last migration."""
    commit: str

    def git(self, *arguments):
        done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
        assert done.returncode == 0, (
            f"cannot read release {self.version} from git; a shallow clone needs `git fetch --unshallow`: {done.stderr}"
        )
        return done.stdout

    def files(self, folder):
        """What the release has in a folder, as {path: bytes}."""
        paths = self.git("ls-tree", "-r", "--name-only", self.commit, folder).decode().splitlines()
        return {path: self.git("cat-file", "blob", f"{self.commit}:{path}") for path in paths}

    def install(self, folder):
        """Unpack the release, and return the command that runs its `sandboxd` on today's dependencies."""
        subprocess.run(["tar", "-xC", folder], input=self.git("archive", self.commit, "sandboxd"), check=True)
        # Python looks beside a script first, so this finds the release and not the installed package.
        script = folder / "released.py"
        script.write_text("import runpy\nrunpy.run_module('sandboxd', run_name='__main__')\n")
        return sys.executable, str(script)


# Each release adds its row. No row changes.
RELEASES = [
    Release("0.1.0", "0001", "5c7cfa9da39a091a8da15ff5bac9fc7f797e5aa4"),
]
