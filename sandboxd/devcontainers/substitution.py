"""Fills in a devcontainer.json's `${…}` variables, and moves its paths to a sandbox's workspace."""

import hashlib
import posixpath
import re
from collections.abc import Mapping

from sandboxd.devcontainers.values import text

WORKSPACE = "/sandbox/workspace"
_VARIABLE = re.compile(r"\$\{([^{}]{1,1000})\}")


class Substitution:
    def __init__(self, name: str, variables: Mapping[str, str]) -> None:
        """`name` is the repository's, and `variables` stand for those of the local machine."""
        self.name, self._variables = name, variables
        self.local_folder = f"/checkouts/{name}"
        """Where the repository is taken to be on that machine."""
        self.container_folder = f"/workspaces/{name}"
        self.mounts = {self.container_folder: ""}
        """Where the dev container has folders of the repository."""
        self.unset: list[str] = []
        """The local variables that were asked for, and have neither a value nor a default."""

    def fill(self, source: str) -> str:
        """The text with its variables filled in. `${containerEnv:…}` stays, as only a sandbox knows it."""
        return text(_VARIABLE.sub(self._value, source), f"{source[:60]!r}, once it is filled in,")

    def in_sandbox(self, source: str) -> str:
        return self.moved(self.fill(source))

    def moved(self, source: str) -> str:
        """The text with each path to the repository changed to the one that a sandbox has."""
        mounts = {**self.mounts, self.local_folder: ""}
        folders = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
        return re.sub(
            rf"(?<![\w./}})~-])({folders})(?![\w.-])",
            lambda match: posixpath.join(WORKSPACE, mounts[match[1]]).rstrip("/"),
            source,
        )

    def in_command(self, source: str) -> str:
        return re.sub(r"\$\{containerEnv:(\w+)(?::([^{}]*))?\}", r"${\1-\2}", self.in_sandbox(source))

    @property
    def working_folder(self) -> str:
        """The folder of the repository in which commands run."""
        moved = self.moved(self.container_folder)
        return moved.removeprefix(WORKSPACE).strip("/") if moved.startswith(WORKSPACE) else ""

    def _value(self, match: re.Match[str]) -> str:
        kind, _, argument = match[1].partition(":")
        if kind in ("localEnv", "env"):
            name, has_default, default = argument.partition(":")
            if name not in self._variables and not has_default:
                self.unset.append(name)
            return self._variables.get(name, default)
        known = {
            "localWorkspaceFolder": self.local_folder,
            "localWorkspaceFolderBasename": self.name,
            "containerWorkspaceFolder": self.container_folder,
            "containerWorkspaceFolderBasename": posixpath.basename(self.container_folder),
            "devcontainerId": hashlib.sha256(self.name.encode()).hexdigest()[:52],
        }
        return known.get(kind, match[0])
