"""The task that keeps one awake sandbox: starts it, holds its link, and puts it to sleep or removes it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

from sandboxd.control.checkpoints import recovery
from sandboxd.control.environments.choosing import Choice
from sandboxd.control.links import turn_spec
from sandboxd.control.links.connection import Connection
from sandboxd.control.sandboxes import lifecycle, machines, provision, pulling
from sandboxd.control.sandboxes.keeper_parts import KeeperParts
from sandboxd.control.services import starting
from sandboxd.control.services.supervising import ServiceSupervisor, services_of
from sandboxd.control.waiting import until
from sandboxd.control.work import saved_work
from sandboxd.errors import Problem, internal_fault
from sandboxd.link import bundle
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes import capacity, sandbox_states
from sandboxd.rules.sandboxes.sandbox import AWAKE, OFFLINE, Sandbox
from sandboxd.runtimes import SandboxSpec
from sandboxd.store import hub, projects, sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.tasks import background, race

logger = logging.getLogger(__name__)

_PASSING = ("link_closed", "stream_closed", "engine_down", "store", "internal")
_REFUSALS = ("engine_error", "cluster_refused")
"""These end a start. For a sandbox that runs they say nothing of its health, so they count as passing."""
_START_TRIES = 4
_UNREACHABLE_TRIES = 30  # Counted, not timed, so that a server that was suspended gives nothing up.
_CHECK_SECONDS = 30
_SAVE_SECONDS = 3600
_RELINK_SECONDS = 0.5
_CAUSES = {
    "oom": "the sandbox ran out of memory (sandbox.memory); its files are kept, and the next message starts it again",
    "disk": "the disk that holds the sandbox is full; free some of it, and the next message starts the sandbox again",
    "evicted": "the cluster evicted the sandbox; its files are kept, and the next message starts it again",
}


class Keeper:
    def __init__(self, parts: KeeperParts, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.link: Link | None = None
        """Set while the sandbox can take commands."""
        self._users = 0
        self.used_at = time.monotonic()
        self._crowded = False
        self._parts, self._store = parts, parts.store
        self._runtime = parts.runtimes.of(sandbox)
        self._services = ServiceSupervisor(parts.provision, self._runtime, sandbox)
        self._topic = hub.sandbox(sandbox.id)
        self._committing = asyncio.Lock()
        self._failures = 0
        self._busy = False
        self._choice: Choice | None = None
        """What its volume is to start as, until that volume is prepared."""

    def ask_to_sleep(self) -> None:
        """Have the sandbox sleep now if it is idle, since others wait for its room."""
        self._crowded = True
        self.poke()

    def poke(self) -> None:
        self._store.hub.publish([self._topic])

    @property
    def in_use(self) -> bool:
        """Whether a command or a model call would be cut with the link."""
        return self._users > 0 or self._parts.gateway.is_calling(self.sandbox.id)

    @contextmanager
    def lent(self) -> Iterator[Link]:
        """Lend the link for a block, during which the sandbox does not sleep. The caller has checked `link`."""
        assert self.link
        self._users += 1
        try:
            yield self.link
        finally:
            self._users -= 1
            self.used_at = time.monotonic()

    async def run(self) -> None:
        while True:
            try:
                try:
                    if not await self._step():
                        return
                except lifecycle.Superseded:
                    raise
                except Problem as problem:
                    await self._recover(problem)
                except Exception:
                    logger.exception("keeping sandbox %s failed", self.sandbox.id)
                    await self._recover(internal_fault())
            except lifecycle.Superseded:
                return
            except Exception as error:
                logger.warning("sandbox %s cannot be recovered yet: %s", self.sandbox.id, error)
                await asyncio.sleep(2)

    def _current(self, tx: Tx) -> Sandbox:
        sandbox = sandboxes.get(tx, self.sandbox.id)
        if sandbox.epoch != self.sandbox.epoch or sandbox.state not in AWAKE:
            raise lifecycle.Superseded("superseded", "it is no longer this keeper's")
        return sandbox

    async def _step(self) -> bool:
        """Do the next thing that the sandbox's row calls for. False once nothing is left to keep."""
        sandbox = self.sandbox = await self._store.read(self._current)
        step = sandbox_states.next_step(sandbox)
        if step == "remove":
            await self._runtime.remove(sandbox.id)
            await self._store.write(lifecycle.finish_removal, self._parts.trees, sandbox)
            return False
        if step == "sleep":
            await self._runtime.sleep(sandbox.id)
            await self._store.write(lifecycle.fall_asleep, self._parts.trees, sandbox)
            return False
        linking = self._start(sandbox) if step == "start" else self._runtime.connect(sandbox.id)
        link = await self._unless_discarded(linking)
        if link:
            connection = Connection(self._parts.connection, sandbox, link, self._committing)
            began = time.monotonic()
            try:
                async with background(self._services.watch(lambda: self.sandbox, self.ask_to_sleep)):
                    await self._serve(connection)
                broke = link.closed
            finally:
                self.link = None
                connection.close()
            if broke:  # A link that breaks as soon as it is made must not spin the server.
                await asyncio.sleep(began + _RELINK_SECONDS - time.monotonic())
        return True

    async def _start(self, sandbox: Sandbox) -> Link:
        await self._pull(sandbox)  # first, since the image's id decides the environment
        choice = self._choice = self._choice or await provision.choose_volume(self._parts.provision, sandbox)
        credential, environment = self._parts.signer.sign("link", sandbox.id), choice.frozen_id if choice else None
        project = await self._store.read(projects.effective, sandbox.project_id)
        services = services_of(sandbox, project)
        unnamed = {name for name, service in services.items() if project and project.repository_names(service.image)}
        spec = SandboxSpec(
            sandbox.id,
            sandbox.image,
            credential,
            environment,
            anonymous=sandbox.anonymous_image,
            services=services,
            anonymous_services=unnamed,
        )
        async with (
            provision.step(self._parts.trees, sandbox, "start"),
            provision.cloning(self._parts.provision, choice),
        ):
            await self._runtime.start(spec)
            return await self._runtime.connect(sandbox.id)

    async def _pull(self, sandbox: Sandbox) -> None:
        anonymous = sandbox.anonymous_image
        async with provision.step(self._parts.trees, sandbox, "pull", quiet=True):
            await pulling.pull(self._parts.trees, self._runtime, sandbox, sandbox.image, anonymous=anonymous)

    async def _unless_discarded(self, work: Awaitable[Link | None]) -> Link | None:
        """Await `work`, or cancel it and return None once the sandbox is to go with nothing to save.

        Starting and saving can take minutes.
        """

        unwanted = sandbox_states.is_disposable

        async def discarded() -> None:
            while not unwanted(await until(self._parts.store, [self._topic], self._current, unwanted, 3600)):
                await asyncio.sleep(1)

        return await race(work, discarded())

    async def _serve(self, connection: Connection) -> None:
        """Prepare the sandbox and send it commands, until the link ends or the sandbox is to sleep or go."""
        link = connection.link
        await self._runtime.require_isolation(self.sandbox.id, link)
        greeted, project = await connection.greet(self.sandbox)
        await recovery.recover(self._parts.saves, greeted)

        def look(tx: Tx) -> tuple[Sandbox, list[turn_spec.StoredCommand]]:
            return self._current(tx), connection.commands.unsent(tx)

        connection.when_closed(self.poke)
        with self._store.hub.watch(self._topic) as watch:
            while not link.closed:
                self.sandbox, commands = await self._store.read(look)
                sandbox = self.sandbox
                connection.commands.send(sandbox, commands)
                if sandbox.state == "sleeping":
                    return None
                if sandbox.removal:
                    self.link = None
                    await self._unless_discarded(self._save(connection))
                    return None
                if sandbox.state == "starting":
                    self.link = None
                    if connection.greeted_as and connection.greeted_as.user != sandbox.user:
                        _, project = await connection.greet(sandbox)
                    await self._mark_busy(sandbox.user is not None)
                    choice, self._choice = self._choice, None
                    await self._unless_discarded(
                        starting.make_ready(self._parts.provision, self._services, link, sandbox, project, choice)
                    )
                    await self._store.write(lifecycle.become_ready, self._parts.trees, sandbox)
                    self.used_at = time.monotonic()
                    continue
                if self.link is None:
                    self.link, self._failures = link, 0
                    self.poke()
                    if sandbox.user is None and project:
                        connection.warm(most=1)
                if any(command.may_delegate for command in commands):
                    connection.warm()
                if commands:
                    self.used_at = time.monotonic()
                    await self._mark_busy(True)
                patience = min(_CHECK_SECONDS, self._parts.config.sandbox.sleep_after_seconds / 2)
                if (self._crowded or not await watch.wait(patience)) and await self._should_sleep(connection):
                    self.link = None
                    await self._store.write(lifecycle.start_sleeping, sandbox)

    async def _save(self, connection: Connection) -> None:
        if sandbox_states.holds_work(self.sandbox):
            await connection.commands.drain(30)
            await connection.checkpoints.flush()
            outdated = self.sandbox.state == "ready" and connection.version != bundle.version()
            if outdated and await self._store.write(lifecycle.start_sleeping, self.sandbox):
                return  # An older runner saves less. It wakes at once with a new one.
            try:
                async with asyncio.timeout(_SAVE_SECONDS):
                    await saved_work.save(self._parts.saves, connection.link, self.sandbox)
            except TimeoutError:
                raise Problem("save_failed", f"it is kept, since saving took over {_SAVE_SECONDS} seconds") from None
            except Problem as problem:
                if problem.code in _PASSING or isinstance(problem, lifecycle.Superseded):
                    raise
                raise Problem("save_failed", f"it is kept, since its work could not be saved: {problem}") from problem

    async def _mark_busy(self, busy: bool) -> None:
        if busy != self._busy:
            with suppress(Problem):
                await self._runtime.mark_busy(self.sandbox.id, busy)
                self._busy = busy

    async def _should_sleep(self, connection: Connection) -> bool:
        sandbox, config = self.sandbox, self._parts.config.sandbox
        urgent, self._crowded = self._crowded or connection.version != bundle.version(), False
        if not capacity.is_due_to_sleep(sandbox, math.inf, config.sleep_after_seconds, urgent=urgent):
            return False
        working = self._users > 0 or capacity.keeps_awake(await self._store.read(threads.active_in, sandbox.id))
        await self._mark_busy(working)
        idle = time.monotonic() - self.used_at
        if not working and capacity.is_due_to_sleep(sandbox, idle, config.sleep_after_seconds, urgent=urgent):
            working = await connection.is_busy() or self._users > 0
            if not working:
                return True
        if working:
            self.used_at = time.monotonic()
        return False

    async def _recover(self, problem: Problem) -> None:
        """Answer a failed step: try again, wait for room, put a lost sandbox to sleep, or give it up."""
        sandbox = await self._store.read(self._current)
        starting = sandbox.state == "starting"
        if problem.code == OFFLINE and not starting:  # A laptop may sleep for days, and loses nothing.
            if sandbox.reason != OFFLINE:
                await self._store.write(machines.mark_offline, self._parts.trees, sandbox, problem.message)
            return
        if isinstance(problem, provision.NeedsNewVolume):
            self._choice = None
            await self._runtime.remove(sandbox.id)
            return await self._store.write(lifecycle.apply, sandbox, sandbox_states.replace_volume)
        logger.info("sandbox %s: %s", sandbox.id, problem.message)
        if problem.code == "capacity":
            await self._store.write(lifecycle.wait_in_line, self._parts.trees, sandbox.id, problem.message)
            return await asyncio.sleep(1)
        self._failures += 1
        if problem.code == "old_runner" or (problem.code == "sandbox_lost" and not starting):
            cause = (await self._runtime.observe(sandbox.id)).reason or ""
            reason = cause if cause in _CAUSES else "sandbox_lost"
            return await self._store.write(
                lifecycle.lose, self._parts.trees, sandbox, reason, _CAUSES.get(cause, lifecycle.LOST)
            )
        passing = problem.code in _PASSING or (problem.code in _REFUSALS and not starting)
        if passing and self._failures < (_START_TRIES if starting else _UNREACHABLE_TRIES):
            return await asyncio.sleep(min(2, 0.05 * 2**self._failures))
        ended = False
        with suppress(Problem):  # What is left behind now, the reconciler removes.
            if (
                problem.code in (*_PASSING, "sandbox_lost")
                and (await self._runtime.observe(sandbox.id)).reason == "disk"
            ):
                problem = Problem("disk", _CAUSES["disk"])
            await (self._runtime.sleep if sandbox.used else self._runtime.remove)(sandbox.id)
            ended = True
        await self._store.write(lifecycle.fail, self._parts.trees, sandbox, problem.code, problem.message, ended=ended)
