"""The fields that the CLI prints of those answers of the API for which the SDK has no record."""

from typing import Any, TypedDict


class Quota(TypedDict):
    scope: str
    name: str | None
    sandboxes: int | None
    awake: int | None
    monthly_usd: float | None
    spent_usd: float | None
    storage_bytes: int | None
    stored_bytes: int | None


class Span(TypedDict):
    name: str
    kind: str
    title: str
    depth: int
    offset: float
    duration: float
    running: bool
    error: str | None
    cost_usd: float
    attributes: dict[str, Any]


class Trace(TypedDict):
    trace_id: str
    url: str | None
    duration: float
    cost_usd: float
    omitted: int
    spans: list[Span]


class ChangedFile(TypedDict):
    path: str
    added: int | None
    """None for a binary file."""
    deleted: int | None


class Agent(TypedDict):
    name: str
    model: str | None
    thinking: str | None
    origins: dict[str, str]
