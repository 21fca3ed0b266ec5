"""Checks events against their types, and makes whole ones for tests that care about a few fields."""

from functools import cache
from typing import Annotated, Literal, NotRequired, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

from sandboxd.control.event_schema import for_pydantic, type_name
from sandboxd.rules.event_types import LogEvent, Stamp


def _shapes(type):
    return [shape for shape in get_args(LogEvent) if type_name(shape) == type]


@cache
def _adapter(type):
    assert _shapes(type), f"no type describes the event {type}"
    first, *others = (for_pydantic(shape, extra="forbid") for shape in _shapes(type))
    for other in others:
        first |= other
    return TypeAdapter(first)


def checked(events):
    """These stored events, once each is known to have all the fields of its type and no other."""
    for event in events:
        _adapter(event["type"]).validate_python(event, strict=True)
    return events


def whole(type, **fields):
    """An event with these fields, and an empty value for each other one that its type requires."""
    hints = get_type_hints(_shapes(type)[0], include_extras=True) if _shapes(type) else {}
    required = {name: hint for name, hint in hints.items() if get_origin(hint) is not NotRequired}
    empty = {name: _empty(hint) for name, hint in required.items() if name not in Stamp.__annotations__}
    return {**empty, "type": type, **fields}


def _empty(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)[0]
    if get_origin(hint) is Annotated:
        return _empty(get_args(hint)[0])
    return None if hint is object or type(None) in get_args(hint) else hint()
