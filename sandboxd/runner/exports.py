"""The variables that set-up exported, which every later process of the sandbox gets."""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

_NOT_KEPT = re.compile(
    r"SANDBOXD_.*|BASH.*|(?i:(https?|no|all)_proxy)|HOME|PWD|OLDPWD|SHLVL|SHELLOPTS|PS1|GIT_CONFIG_SYSTEM|_"
)


class Exports:
    """Each variable is stored as the pieces around its earlier value, since that may differ in another sandbox."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def record(self, dump: bytes, given: Mapping[str, str], private: Collection[str]) -> None:
        """Store how the output of `env -0` differs from `given`, less any value that holds one of `private`."""
        changes = {}
        for entry in dump.split(b"\0"):
            name, _, value = os.fsdecode(entry).partition("=")
            if name and value != given.get(name) and not _NOT_KEPT.fullmatch(name):
                earlier = given.get(name, "")
                pieces = value.split(earlier, 1) if len(earlier) > 1 else [value]
                if not any(secret and secret in piece for secret in private for piece in pieces):
                    changes[name] = pieces
        self._path.write_text(json.dumps(changes))

    def over(self, env: Mapping[str, str]) -> dict[str, str]:
        """The exported variables, for a process that would otherwise get `env`."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            return {name: env.get(name, "").join(pieces) for name, pieces in json.loads(self._path.read_text()).items()}
        return {}
