"""What the API answers, with typed attributes. `raw` is the JSON itself, with any fields not listed here."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    class ServiceOptions(TypedDict, total=False):
        image: str
        env: dict[str, str]
        entrypoint: list[str] | None
        command: list[str] | None
        user: str | None
        ports: list[int]
        ready: list[str] | None
        data: list[str]
        memory: int | str | None
        cpus: float | None

    class EffectiveSettings(TypedDict):
        path: str
        image: str | None
        setup: str | None
        start: str | None
        env: dict[str, str]
        services: dict[str, ServiceOptions]
        left_out: list[str]
        problem: str | None


class Record:
    # Not a dataclass: importing `dataclasses` takes longer than a command may.
    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw

    if not TYPE_CHECKING:  # Hidden, so that type checkers still report a misspelt attribute.

        def __getattr__(self, name):
            try:
                return self.__dict__["raw"][name]
            except KeyError:
                if name in type(self).__annotations__:
                    return None
                raise AttributeError(f"{type(self).__name__} has no {name!r}") from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.raw!r})"


class Usage(Record):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    estimated: bool
    self_reported: bool


class Output(Record):
    """The text of a thread's latest turn. It is a finished report only if `complete`."""

    text: str
    complete: bool
    turn: int
    status: str
    reason: str | None
    detail: str | None
    json: Any
    """The answer as a value, once it has completed under a schema."""


class Event(Record):
    """One entry of a thread's log. Fields that its type does not have are None."""

    seq: int
    type: str
    at: str
    turn: int | None
    stream: str | None
    text: str | None
    status: str | None
    reason: str | None
    child_id: str | None


class Project(Record):
    id: str
    name: str
    repo: str
    ref: str | None
    image: str | None
    setup: str | None
    check: str | None
    egress: list[str]
    push: bool
    submodules: list[str]
    delegates_to: list[str]
    web_tools: bool
    env: dict[str, str]
    start: str | None
    services: dict[str, ServiceOptions]
    devcontainer: bool
    effective: EffectiveSettings | None
    agent_config: bool
    mcp: list[str]
    environment: str


class Environment(Record):
    """What a project's set-up last made. `state` is `none`, `building`, `ready` or `failed`."""

    state: str
    id: str | None
    ref: str | None
    commit: str | None
    created_at: str | None
    detail: str | None
    log: str


class Diff(Record):
    """What a thread changed. `carried` and `superseded` list what else a pull request would publish."""

    base: str
    version: str
    files: list[dict[str, Any]]
    submodules: list[str]
    carried: dict[str, Any] | None
    commits: list[dict[str, str]]
    superseded: list[str]
    text: str
    truncated: bool
    beside: list[str]


class Rewound(Record):
    """A finished rewind. `undone` names the others whose edits it took back."""

    to_turn: int | None
    undone: list[str]


class MergeResult(Record):
    """How one child's merge went. Only with the status `merged` has the folder changed."""

    thread_id: str
    status: str
    files: list[str]
    detail: str | None


class PullRequest(Record):
    url: str
    number: int
    base: str
    branch: str
    commit: str
    created: bool
    replaced: list[dict[str, str]]


class ExecResult(Record):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
