"""Checks that a runner's answer to a call has the type that its caller was promised."""

from functools import cache
from typing import get_args, get_origin, get_type_hints

from sandboxd.errors import Problem
from sandboxd.rules.link_messages import (
    CheckpointResult,
    CommandResult,
    ExecResult,
    HelloResult,
    PiecesResult,
    StartResult,
    StatusResult,
    WarmResult,
)

RESULTS: dict[str, type] = {
    "hello": HelloResult,
    "command": CommandResult,
    "exec": ExecResult,
    "status": StatusResult,
    "warm": WarmResult,
    "start": StartResult,
    "reaches": bool,
    "checkpoint": CheckpointResult,
    "pieces": PiecesResult,
    "rewind": CheckpointResult,
}
_fields = cache(get_type_hints)


class Malformed(Problem):
    def __init__(self, method: str) -> None:
        super().__init__("link_error", f"The sandbox's answer to `{method}` is malformed.")


def check(method: str, result: object) -> None:
    """Raises Malformed unless the answer has its type.

    Fields that the type does not name are allowed, for a newer runner's sake.
    """
    if method in RESULTS and not _fits(result, RESULTS[method]):
        raise Malformed(method)


def _fits(value: object, shape: type) -> bool:
    if get_origin(shape) is list:
        return isinstance(value, list) and all(_fits(item, get_args(shape)[0]) for item in value)
    if (required := getattr(shape, "__required_keys__", None)) is None:
        return type(value) is shape
    if not isinstance(value, dict) or not required <= value.keys():
        return False
    return all(_fits(value[name], field) for name, field in _fields(shape).items() if name in value)
