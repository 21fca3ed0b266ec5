"""Turns the standard library's event types into pydantic's, to check events and to describe them in OpenAPI."""

import inspect
from collections.abc import Collection
from typing import Annotated, Any, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.config import ExtraValues

from sandboxd.rules.event_types import Bounds, LogEvent


def type_name(event_type: type) -> str:
    """The value of its `type` field, such as "turn.settled"."""
    return str(get_args(event_type.__annotations__["type"])[0])


def for_pydantic(shape: type, *, name: str = "", without: Collection[str] = (), extra: ExtraValues = "ignore") -> Any:
    """A copy of a `TypedDict` in which every field is required unless it is marked `NotRequired`.

    Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`, which a runner does not have.
    """
    hints = get_type_hints(shape, include_extras=True)
    fields = {key: _converted(hint) for key, hint in hints.items() if key not in without}
    copy = typing_extensions.TypedDict(name or shape.__name__, fields)  # type: ignore[misc]
    copy.__doc__ = inspect.getdoc(shape)
    return with_config(ConfigDict(extra=extra))(copy)


def _converted(hint: Any) -> Any:
    if is_typeddict(hint):
        return for_pydantic(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated and isinstance(bounds := arguments[1], Bounds):
        return Annotated[arguments[0], Field(ge=bounds.ge, lt=bounds.lt, pattern=bounds.pattern)]
    if origin is Union:
        return origin[tuple(map(_converted, arguments))]
    if origin in (NotRequired, list):
        return origin[_converted(arguments[0])]
    return hint


def openapi_components() -> dict[str, object]:
    """OpenAPI's schema `Event`, and one for each type of event."""
    shapes = tuple(for_pydantic(shape, name=f"{shape.__name__}Event") for shape in get_args(LogEvent))
    any_event: Any = Union[shapes]  # noqa: UP007
    schema = TypeAdapter(any_event).json_schema(ref_template="#/components/schemas/{model}")
    parts = schema.pop("$defs")
    return {**parts, "Event": {"description": "One event of a thread's log.", **schema}}
