"""What a caller is told of threads, sandboxes and projects."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.event_types import Verdict
from sandboxd.rules.ids import timestamp
from sandboxd.rules.sandboxes import devcontainer_notes
from sandboxd.rules.sandboxes.environment import ProjectState
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox, SandboxState
from sandboxd.rules.sandboxes.services import Service
from sandboxd.rules.trees.attempts import name_of
from sandboxd.rules.trees.thread import Status, Thread, Where
from sandboxd.runtimes.base import Stats
from sandboxd.store import projects
from sandboxd.store.base import Tx

T = TypeVar("T")


class View(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Items(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class Usage(View):
    input_tokens: int
    """Cached tokens included."""
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    estimated: bool
    """A price was unknown, or a reply was cut before its count."""
    self_reported: bool
    """Counted by the harness, not by the gateway."""


class ThreadView(View):
    id: str
    parent_id: str | None
    root_id: str
    depth: int
    user: str
    project_id: str | None
    project: str | None
    sandbox_id: str | None
    where: Where | None
    cwd: str | None
    provider: str
    model: str | None
    thinking: str | None
    pool: list[str]
    agent: str | None
    leaf: bool
    read_only: bool
    restricted: bool
    """It or an ancestor began from an outsider's code: it gets no secret or private submodule, and cannot push."""
    side: bool
    title: str
    slug: str | None
    run: str
    status: Status
    reason: str | None
    detail: str | None
    waiting: str | None
    """Why it is queued, or what holds up its running turn."""
    question: str | None
    done: bool
    """It has settled, nothing that would start a turn is waiting, and no descendant is queued or running."""
    turn: int
    last_seq: int
    unread: int
    trace_id: str
    usage: Usage
    tree_cost_usd: float
    budget_usd: float | None
    timeout: float | None
    check: str | None
    has_schema: bool
    verdict: Verdict | None
    """What sandboxd found of the latest turn's check and schema."""
    best_of: str | None
    """For a candidate of a best-of, the id of the first one."""
    created_at: str
    updated_at: str


def thread_views(tx: Tx, who: Principal, threads: Sequence[Thread]) -> list[ThreadView]:
    """Each thread's view. Who may not read a transcript gets none of its words."""
    names = projects.names(tx, [thread.project_id for thread in threads])
    return [
        ThreadView.model_validate(
            {
                **vars(thread),
                "project": names.get(thread.project_id or ""),
                "pool": [name_of(entry) for entry in thread.pool],
                "usage": vars(thread),
                "has_schema": thread.answer_schema is not None,
                "created_at": timestamp(thread.created_at),
                "updated_at": timestamp(thread.updated_at),
                **({} if access.reads_words(who, thread) else _wordless(thread)),
            }
        )
        for thread in threads
    ]


def _wordless(thread: Thread) -> dict[str, str | None]:
    """The fields to blank for a caller who may not read the transcript.

    A default title is the slug or the start of the prompt, and the run's name is made from it.
    """
    withheld = dict.fromkeys(("slug", "cwd", "detail", "check"))
    return {**withheld, "title": thread.provider, "run": "", "question": thread.question and ""}


def thread_view(tx: Tx, who: Principal, thread: Thread) -> ThreadView:
    return thread_views(tx, who, [thread])[0]


class MachineView(TypedDict, total=False):
    """What a person's machine said of itself. It is empty for any other sandbox."""

    name: str
    folders: list[str]
    providers: list[str]
    bypass_permissions: bool


class SandboxView(View):
    id: str
    kind: str
    """`cloud`, or `host` for a person's machine."""
    state: SandboxState
    reason: str | None
    detail: str | None
    user: str | None
    spare: bool
    deleting: bool
    """Its work is being saved, or its volume removed."""
    restricted: bool
    project_id: str | None
    project: str | None
    image: str
    ref: str | None
    commit: str | None
    branch: str | None
    host: MachineView
    created_at: str
    stats: Stats | None = None
    """Resource use, where it was asked for and the sandbox is awake."""


def _wordless_sandbox(sandbox: Sandbox) -> dict[str, object]:
    """The fields to blank for a caller who may not read a sandbox's errors.

    An error may quote set-up's output or name files. Why it waits in line is the server's own text.
    """
    host = {"name": sandbox.host["name"], "folders": [], "providers": sandbox.host["providers"]} if sandbox.host else {}
    return {"detail": sandbox.detail if sandbox.reason == "capacity" else None, "ref": None, "host": host}


def sandbox_views(tx: Tx, who: Principal, sandboxes: Sequence[Sandbox]) -> list[SandboxView]:
    names = projects.names(tx, [sandbox.project_id for sandbox in sandboxes])
    return [
        SandboxView.model_validate(
            {
                **vars(sandbox),
                "spare": sandbox.user is None,
                "deleting": sandbox.is_being_deleted,
                "project": names.get(sandbox.project_id or ""),
                "ref": sandbox.source and sandbox.source.ref,
                "commit": sandbox.source and sandbox.source.commit,
                "created_at": timestamp(sandbox.created_at),
                **({} if access.reads_sandbox_words(who, sandbox) else _wordless_sandbox(sandbox)),
            }
        )
        for sandbox in sandboxes
    ]


class EffectiveSettingsView(View):
    """What a project's sandboxes get: its own settings over those of its devcontainer.json, as that was last read."""

    path: str
    """Of the devcontainer.json."""
    image: str | None
    setup: str | None
    start: str | None
    env: dict[str, str]
    services: dict[str, Service]
    left_out: list[str]
    """What in the file they do not get, and why."""
    problem: str | None
    """Why no sandbox can be made."""


class ProjectView(View):
    id: str
    name: str
    repo: str
    ref: str | None
    image: str | None
    setup: str | None
    egress: list[str]
    push: bool
    web_tools: bool
    submodules: list[str]
    delegates_to: list[str]
    """The ids of the projects in which its threads may start children."""
    env: dict[str, str]
    start: str | None
    check: str | None
    services: dict[str, Service]
    devcontainer: bool
    effective: EffectiveSettingsView | None
    """Null unless a devcontainer.json is in use."""
    agent_config: bool
    mcp: list[str]
    environment: ProjectState
    """The state of the environment that was last built or cloned."""
    created_at: str


def _effective_view(project: Project) -> EffectiveSettingsView | None:
    if not (file := project.effective.devcontainer_file):
        return None
    problem = devcontainer_notes.obstacle(project)
    notes = {"left_out": devcontainer_notes.left_out(project), "problem": problem and problem.message}
    return EffectiveSettingsView.model_validate({**vars(project.effective), "path": file.path, **notes})


def project_view(project: Project, environment: ProjectState) -> ProjectView:
    derived = {"created_at": timestamp(project.created_at), "environment": environment}
    return ProjectView.model_validate(vars(project) | derived | {"effective": _effective_view(project)})
