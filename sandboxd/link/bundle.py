"""The part of this package that the server supplies to each sandbox: the runner, the adapters and the CLI."""

import hashlib
import marshal
import sys
from functools import cache
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path, PurePosixPath

_PACKAGE = Path(__file__).parent.parent
_PARTS = ("checkouts", "cli", "client", "harnesses", "link", "rules", "runner")
_UNCHECKED_HASH = (1).to_bytes(4, "little")  # PEP 552: Python takes the bytecode without reading the source
_PORTABLE = 2  # a marshal format that every Python reads


@cache
def version() -> str:
    """What the `hello` of an up-to-date runner returns."""
    return hashlib.sha256(marshal.dumps(_sources(), _PORTABLE)).hexdigest()[:16]


def packed(python: str) -> bytes:
    """The bundle for a Python with this cache tag, with bytecode if that is our own. The first call is slow."""
    return _pack(python == sys.implementation.cache_tag)


@cache
def _sources() -> dict[str, bytes]:
    """Read once, so that an upgrade on disk does not change what a running server hands out."""
    paths = [_PACKAGE / "__init__.py", _PACKAGE / "errors.py", _PACKAGE / "tasks.py"]
    paths += (path for part in _PARTS for path in (_PACKAGE / part).rglob("*") if "__pycache__" not in path.parts)
    return {f"sandboxd/{path.relative_to(_PACKAGE)}": path.read_bytes() for path in sorted(paths) if path.is_file()}


@cache
def _pack(bytecode: bool) -> bytes:
    files = dict(_sources())
    for name, source in _sources().items():
        if bytecode and name.endswith(".py"):
            path, code = PurePosixPath(name), compile(source, name, "exec", dont_inherit=True, optimize=0)
            cached = f"{path.parent}/__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
            files[cached] = MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source) + marshal.dumps(code)
    return marshal.dumps((version(), files), _PORTABLE)
