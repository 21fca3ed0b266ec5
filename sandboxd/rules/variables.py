"""Which variables a project may give its sandboxes, plain or secret."""

import re

NAME_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]{0,127}$"
_RESERVED = re.compile(r"SANDBOXD_.*|PATH|HOME|PWD|(?i:(https?|no|all)_proxy)")


def is_reserved(name: str) -> bool:
    """Whether sandboxd sets this variable itself."""
    return bool(_RESERVED.fullmatch(name))
