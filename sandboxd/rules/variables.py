"""Which variables a project may give its sandboxes, plain or secret."""

import re
from collections.abc import Mapping

NAME_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]{0,127}$"
WHOLE_PATH = "${containerEnv:PATH}"
_REFERENCE = re.compile(r"\$\{containerEnv:(\w+)(?::([^{}]*))?\}")
_RESERVED = re.compile(r"SANDBOXD_.*|PATH|HOME|PWD|(?i:(https?|no|all)_proxy)")


def is_reserved(name: str) -> bool:
    """Whether sandboxd sets this variable itself."""
    return bool(_RESERVED.fullmatch(name))


def expand(value: str, known: Mapping[str, str], *, keep_unknown: bool = False) -> str:
    """A plain variable's value, with each `${containerEnv:NAME}` or `${containerEnv:NAME:default}` filled in."""
    return _REFERENCE.sub(lambda match: known.get(match[1], match[0] if keep_unknown else match[2] or ""), value)
