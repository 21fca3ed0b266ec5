"""One link to a sandbox's runner: the greeting, and what the runner may ask over it."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from sandboxd.control.checkpoints.collecting import Collector
from sandboxd.control.checks import schemas
from sandboxd.control.links import ingest
from sandboxd.control.links.commands import CommandSender
from sandboxd.control.links.connection_parts import ConnectionParts
from sandboxd.control.projects import secrets
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend import storage
from sandboxd.errors import Invalid, Problem, Unavailable
from sandboxd.link import pumps
from sandboxd.link.results import Malformed
from sandboxd.link.session import Link, LinkClosed, Unchecked
from sandboxd.link.stream import Stream
from sandboxd.rules.link_messages import HelloParams, StatusResult
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.store import projects
from sandboxd.store.accounts import users
from sandboxd.store.accounts.storage import record_volume
from sandboxd.store.base import Tx
from sandboxd.tasks import TaskSet

_HELLO_SECONDS = 30
_STATUS_SECONDS = 5
_MEASURE_SECONDS = 120
_WARM_AFTER_SECONDS = 1
_NO_GREETING = "the runner did not answer its greeting"
_RUNNER_ID = re.compile(r"[\w.-]{1,100}")


class Connection:
    def __init__(self, parts: ConnectionParts, sandbox: Sandbox, link: Link, committing: asyncio.Lock) -> None:
        """`committing` is shared by the sandbox's links, since a batch from a dead one may still be on its way in."""
        self.link = link
        self.commands = CommandSender(parts.trees, parts.gateway, parts.signer, parts.library, sandbox, link)
        self.checkpoints = Collector(parts.saves, parts.space, parts.trees, sandbox.id, link)
        self.version = ""
        self.greeted_as: Sandbox | None = None
        self._parts, self._sandbox, self._committing = parts, sandbox, committing
        self._greeted = asyncio.Event()
        self._warming: asyncio.Task[None] | None = None
        self._told: HelloParams = {}
        self._telling = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None
        self._volume_size = 0
        self._tasks = TaskSet()
        if sandbox.kind == "cloud":
            self._tasks.start(self._keep_measuring())
        link.serve({"events": self._events}, {"tunnel": self._tunnel})

    async def greet(self, sandbox: Sandbox) -> tuple[Sandbox, Project | None]:
        """Tell the runner whose it is. A spare is greeted again when it is claimed."""
        project = await self._parts.store.read(projects.effective, sandbox.project_id) if sandbox.project_id else None
        workspaces = self._parts.workspaces
        git = workspaces.git_settings(project.repo, project.submodules) if project else workspaces.git_settings(None)
        params: HelloParams = {
            "sandbox_id": sandbox.id,
            "project_id": sandbox.project_id,
            "acked": {"spool": sandbox.spool, "seq": sandbox.acked} if sandbox.spool else None,
            "harness_idle_seconds": self._parts.config.sandbox.harness_idle_seconds,
            "disk_limit": self._parts.config.sandbox.disk,
            "git": {**git, **sandbox.git},
        }
        try:
            async with asyncio.timeout(_HELLO_SECONDS), self._telling:
                self._told = params | await self._parts.store.read(self._variables, sandbox)
                hello = await self.link.call("hello", self._told)
        except (TimeoutError, Malformed) as error:
            raise Unavailable("link_closed", _NO_GREETING) from error
        if not (_RUNNER_ID.fullmatch(hello["boot"]) and _RUNNER_ID.fullmatch(hello["spool"])):
            raise Unavailable("link_closed", _NO_GREETING)
        self.version, self.greeted_as = hello["version"], sandbox
        if (hello["boot"], hello["spool"]) != (sandbox.boot, sandbox.spool):
            sandbox = await self._parts.store.write(
                lifecycle.record_runner, self._parts.trees, sandbox, hello["boot"], hello["spool"]
            )
        if sandbox.kind == "cloud" and not self._greeted.is_set():
            self._tasks.start(self.checkpoints.run())
        self._greeted.set()
        if project and self._following is None:
            self._following = self._tasks.start(self._follow_variables(project.id))
        return sandbox, project

    def _variables(self, tx: Tx, sandbox: Sandbox) -> HelloParams:
        """The part of the greeting that follows the project's settings while the sandbox is awake."""
        project = projects.effective(tx, sandbox.project_id) if sandbox.kind == "cloud" else None
        return {
            "env": secrets.environment(tx, self._parts.vault, sandbox),
            "variables": project.env if project else {},
            "services": list(project.services) if project else [],
        }

    async def _follow_variables(self, project_id: str) -> None:
        with self._parts.store.hub.watch(secrets.topic(project_id), users.CHANGED) as watch:
            try:
                while self.greeted_as:
                    async with self._telling:
                        told = self._told | await self._parts.store.read(self._variables, self.greeted_as)
                        if told != self._told:
                            self._told = told | {"acked": None}
                            await self.link.call("hello", self._told)
                    await watch.wait()
            except Problem as problem:
                self.link.close(problem.message)  # The next link's greeting brings them, or says why it cannot.

    async def is_busy(self) -> bool:
        """Whether anything runs in the sandbox. Its keeper waits for this, so a runner cannot take long over it."""
        await self.checkpoints.flush()
        with suppress(TimeoutError, Malformed):
            async with asyncio.timeout(_STATUS_SECONDS):
                return (await self._status())["busy"]
        return True

    async def _status(self) -> StatusResult:
        """Ask the runner for its status, and record its volume's size, which counts towards its user's storage."""
        status = await self.link.call("status", {})
        size = status["disk_bytes"]
        if 0 < size < 2**50 and size != self._volume_size:
            self._volume_size = size
            await self._parts.store.write(record_volume, self._sandbox.id, size)
        return status

    async def _keep_measuring(self) -> None:
        while True:
            await asyncio.sleep(_MEASURE_SECONDS)
            with suppress(Problem):
                await self._status()

    def warm(self, most: int | None = None) -> None:
        """Start the harnesses that have keys ahead of their threads, once the work at hand has had the processor."""

        async def start() -> None:
            await asyncio.sleep(_WARM_AFTER_SECONDS)
            usable = [
                each.name for each in self._parts.catalog.providers() if each.kind == "harness" and each.available
            ]
            with suppress(Problem):
                for provider in usable[:most]:
                    await self.link.call("warm", {"provider": provider})

        if self._parts.config.sandbox.warm_harnesses and (self._warming is None or self._warming.done()):
            self._warming = self._tasks.start(start())

    async def _events(self, params: Unchecked) -> None:
        await self._greeted.wait()
        await storage.wait_for_room(self._parts.space, self.link)
        async with self._committing:
            if self.link.closed:
                return
            try:
                answers = await schemas.validate_answers(self._parts.store, self._sandbox.id, params)
                await self._parts.store.write(
                    ingest.commit, self._parts.trees, self._parts.catalog, self._sandbox, params, answers
                )
            except (Problem, ValidationError) as error:
                self.link.close(f"its events could not be committed: {error}")  # The next link resends them.
                raise LinkClosed from error

    async def _tunnel(self, params: Unchecked, stream: Stream) -> None:
        to = params.get("to")
        if to == "api":
            try:
                reader, writer = await asyncio.open_connection(*self._parts.tunnels.address)
            except OSError as error:  # It has stopped listening, to drain. The caller tries again.
                raise Unavailable("draining", f"the API does not answer: {error}") from error
            own = writer.get_extra_info("sockname")[:2]
            self._parts.tunnels.sandbox_by_address[own] = self._sandbox.id
            try:
                await pumps.pump(stream, reader, writer)
            finally:
                self._parts.tunnels.sandbox_by_address.pop(own, None)
        elif to in ("gateway", "proxy") and self._sandbox.kind == "cloud":
            await pumps.attach(stream, lambda: self._parts.gateway.protocol(self._sandbox.id, to))
        else:
            raise Invalid("tunnel", "there is no such tunnel for this sandbox")

    def when_closed(self, callback: Callable[[], None]) -> None:
        self._tasks.start(self.link.wait_closed()).add_done_callback(lambda _: callback())

    def close(self) -> None:
        self.link.close()
        self.commands.close()
        self._tasks.cancel()
        self._greeted.set()
