"""The SDK's entry point."""

from __future__ import annotations

import os

from sandboxd.client.api import Api, without_none
from sandboxd.client.records import Environment, ExecResult, Project, Record
from sandboxd.client.threads import Thread, once, with_files
from sandboxd.errors import NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from datetime import datetime
    from typing import Any, Literal, TypedDict, Unpack

    from sandboxd.client.attachments import File
    from sandboxd.client.records import ServiceOptions

    class SpawnOptions(TypedDict, total=False):
        provider: str | None
        model: str | None
        thinking: str | None
        pool: list[str] | None
        best_of: Sequence[str] | None
        agent: str | None
        title: str | None
        slug: str | None
        contract: str | dict[str, str] | None
        parent_id: str | None
        side_of: str | None
        project: str | None
        ref: str | None
        pr: str | None
        where: Literal["shared", "fresh", "local"] | None
        sandbox_id: str | None
        cwd: str | None
        carry: str | bool | None
        from_remote: bool | None
        trust: bool | None
        git: dict[str, str] | None
        key: str | None
        leaf: bool | None
        wait: bool | None
        check: str | None
        schema: Mapping[str, object] | None
        repairs: int | None
        budget_usd: float | None
        timeout: float | None

    class ProjectOptions(TypedDict, total=False):
        check: str | None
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
        env: dict[str, str]
        start: str | None
        services: Mapping[str, ServiceOptions | str]
        devcontainer: bool
        agent_config: bool
        mcp: list[str]

    class ProjectChanges(ProjectOptions, total=False):
        add_egress: list[str]
        remove_egress: list[str]
        add_submodules: list[str]
        remove_submodules: list[str]
        add_mcp: list[str]
        remove_mcp: list[str]
        add_delegates_to: list[str]
        remove_delegates_to: list[str]
        add_env: dict[str, str]
        remove_env: list[str]
        add_services: Mapping[str, ServiceOptions | str]
        remove_services: list[str]


class Service(Record):
    """A container beside a sandbox. Its `state` is `starting`, `running`, `ended` or `off`."""

    name: str
    image: str
    ports: list[int]
    state: str
    detail: str | None


class Sandbox(Record):
    id: str
    project_id: str | None

    def __init__(self, api: Api, raw: dict[str, Any]) -> None:
        super().__init__(raw)
        self._api = api

    def exec(
        self,
        argv: list[str],
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
    ) -> ExecResult:
        """Runs a command in the workspace. It is never sent twice."""
        body = without_none({"argv": argv, "cwd": cwd, "env": env, "stdin": stdin, "timeout": timeout})
        return ExecResult(self._api.request("POST", "/sandboxes/{}/exec", self.id, body=body, timeout=None))

    def services(self) -> list[Service]:
        """The project's services, as they are beside this sandbox."""
        return [Service(raw) for raw in self._api.get("/sandboxes/{}/services", self.id)["items"]]

    def logs(self, service: str, *, lines: int = 200) -> str:
        """The last lines that a service has written since the sandbox woke. `start` names the start command."""
        path = "/sandboxes/{}/services/{}/logs"
        return str(self._api.request("GET", path, self.id, service, query={"lines": lines})["text"])

    def delete(self, *, force: bool = False) -> None:
        """Saves its work, then removes it. With `force` it goes also if the work cannot be saved."""
        after = self._api.request("DELETE", "/sandboxes/{}", self.id, query={"force": force or None})
        # Saving may outlast a request. A person's machine may be away for days, and has nothing to save.
        while after.get("deleting") and after["kind"] != "host" and not force:
            try:
                after = self._api.request("DELETE", "/sandboxes/{}", self.id)
            except NotFound:  # It went between the two requests.
                return


class Client(Api):
    """A connection to one server. Without arguments it finds the server as the CLI does."""

    def spawn(
        self,
        prompt: str | None = None,
        *,
        attach: Iterable[File] | None = None,
        idempotency_key: str | None = None,
        on_note: Callable[[str], None] | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Thread:
        """Starts one thread, however often the request has to be sent. Inside a sandbox it is the caller's child.

        If a live child has the `slug`, that child is returned and the prompt is not sent. A warning says so, or else
        `on_note` is told. `attach` takes paths, or pairs of a name and the content.
        """
        headers = once(idempotency_key)
        if traceparent := os.environ.get("TRACEPARENT"):
            headers["traceparent"] = traceparent
        body = without_none({"prompt": prompt, **with_files(attach), **options})
        thread = Thread(self, self.request("POST", "/threads", body=body, headers=headers, repeatable=True))
        if thread.note and on_note:
            on_note(thread.note)
        elif thread.note:
            import warnings

            warnings.warn(thread.note, stacklevel=2)
        return thread

    def thread(self, id: str) -> Thread:
        """The thread with this id, or with the only id that starts so."""
        return Thread(self, self.get("/threads/{}", id))

    def threads(
        self,
        *,
        parent_id: str | None = None,
        root_id: str | None = None,
        roots: bool = False,
        status: str | None = None,
        project: str | None = None,
        run: str | None = None,
        key: str | None = None,
        search: str | None = None,
        file: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        archived: bool = False,
        page_size: int | None = None,
    ) -> Iterator[Thread]:
        """Lists threads, newest first. `search` takes words of the transcript, and `file` a path that was changed."""
        found = self.pages(
            "/threads",
            parent_id=parent_id,
            root_id=root_id,
            roots=roots or None,
            status=status,
            project=project,
            run=run,
            key=key,
            search=search,
            file=file,
            since=since and since.astimezone().isoformat(),
            until=until and until.astimezone().isoformat(),
            archived=archived or None,
            limit=page_size,
        )
        return (Thread(self, raw) for raw in found)

    def add_project(self, **settings: Unpack[ProjectOptions]) -> Project:
        return Project(self.request("POST", "/projects", body=settings))

    def set_project(self, project: str, /, **settings: Unpack[ProjectChanges]) -> Project:
        """Changes a project's settings.

        `egress`, `submodules` and `delegates_to` replace a list. `add_` and `remove_` edit it, and keep others' edits.
        """
        return Project(self.request("PATCH", "/projects/{}", project, body=settings, repeatable=True))

    def build_project(
        self,
        project: str,
        /,
        *,
        push: str | None = None,
        platform: str | None = None,
        network: str | None = None,
        proxy: bool = False,
        fresh: bool = False,
        parents: Sequence[str] = (),
        progress: Callable[[str], None] = lambda line: None,
    ) -> Project:
        """Builds the image of a project's devcontainer.json on this machine, as `sandboxd project build` does."""
        from sandboxd.client.building import build

        return build(
            self,
            project,
            push=push,
            platform=platform,
            network=network,
            proxy=proxy,
            fresh=fresh,
            parents=parents,
            progress=progress,
        )

    def projects(self, *, repo: str | None = None) -> Iterator[Project]:
        return map(Project, self.pages("/projects", repo=repo))

    def environment(self, project: str) -> Environment:
        """The project's most recently built or cloned environment, with its set-up's log."""
        return Environment(self.get("/projects/{}/environment", project))

    def reset_environment(self, project: str) -> None:
        """Drops the project's environments, so that set-up next runs from nothing."""
        self.request("DELETE", "/projects/{}/environment", project)

    def set_secret(self, project: str, name: str, value: str, *, setup_only: bool | None = None) -> None:
        """Sets a project's secret variable.

        `setup_only` keeps it from agents' environments; without it, a secret stays as hidden as it was.
        """
        body = without_none({"value": value, "setup_only": setup_only})
        self.request("PUT", "/projects/{}/secrets/{}", project, name, body=body)

    def create_sandbox(
        self,
        project: str | None = None,
        *,
        ref: str | None = None,
        git: dict[str, str] | None = None,
        trust: bool | None = None,
    ) -> Sandbox:
        """Creates a sandbox, and returns once it is ready for commands."""
        body = without_none({"project": project, "ref": ref, "git": git, "trust": trust})
        return Sandbox(
            self, self.request("POST", "/sandboxes", body=body, headers=once(), repeatable=True, timeout=None)
        )

    def sandbox(self, id: str) -> Sandbox:
        return Sandbox(self, self.get("/sandboxes/{}", id))

    def own_sandbox(self) -> Sandbox:
        """The sandbox of the thread that calls. It may ask only for its `services` and their `logs`."""
        return Sandbox(self, {"id": "self"})

    def sandboxes(self) -> Iterator[Sandbox]:
        return (Sandbox(self, raw) for raw in self.pages("/sandboxes"))
