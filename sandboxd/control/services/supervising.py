"""Starts a sandbox's services, waits until they are ready, and deals with those that die."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from sandboxd.control.projects import secrets
from sandboxd.control.sandboxes import provision, pulling
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.services import warnings
from sandboxd.errors import Invalid, Problem
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.services import Service, ServiceState, port_clash, with_defaults
from sandboxd.runner.log.scrub import Secrets
from sandboxd.runtimes import Runtime
from sandboxd.store import projects

logger = logging.getLogger(__name__)

MOST_RESTARTS = 3
"""Of one service, each time that its sandbox is awake."""
_LOOK_SECONDS = 2
_MEASURE_SECONDS = 120
_SHOWN_LINES = 20
_OWN_FAULTS = ("service", "missing_image", "bad_image", "limits_unenforced", "engine_error")
_GONE = ServiceState("ended", "has lost its container")


def services_of(sandbox: Sandbox, project: Project | None) -> dict[str, Service]:
    """The services that run beside a sandbox. One that wakes only to be removed has none."""
    if project is None or sandbox.kind != "cloud" or sandbox.removal:
        return {}
    return {name: with_defaults(service) for name, service in project.effective.services.items()}


class ServiceSupervisor:
    """Looks after the services of one awake sandbox, for its keeper."""

    def __init__(self, parts: ProvisionParts, runtime: Runtime, sandbox: Sandbox) -> None:
        self._parts, self._runtime, self._sandbox = parts, runtime, sandbox
        self._restarts = Counter[str]()
        self._given_up: set[str] = set()

    async def bring_up(self, link: Link, sandbox: Sandbox, services: Mapping[str, Service]) -> None:
        """Start the services, and return once they are ready.

        One that fails keeps a new sandbox from starting. A sandbox that holds work starts all the same, and its
        threads are told, so that nothing that an agent did to a database can lock it out.
        """
        self._sandbox = sandbox
        if not services:
            return
        async with provision.step(self._parts.trees, sandbox, "services"):
            if clash := port_clash(services):
                faults = dict.fromkeys(services, clash)
            else:
                found = await asyncio.gather(*(self._bring_up(link, *entry) for entry in services.items()))
                faults = {name: fault for name, fault in zip(services, found, strict=True) if fault}
            message = "\n".join(dict.fromkeys(faults.values()))
            if faults and not (sandbox.used or sandbox.saved):
                raise Invalid("service", message)
        self._given_up = set(faults)
        for name, fault in faults.items():
            await warnings.service_failed(self._parts, sandbox, name, fault)

    async def _bring_up(self, link: Link, name: str, service: Service) -> str | None:
        """Start one service and wait for it. Returns what went wrong, if anything."""
        sandbox, parts, containers = self._sandbox, self._parts, self._runtime.services
        assert containers
        project = await parts.store.read(projects.effective, sandbox.project_id)
        anonymous = project is None or project.repository_names(service.image)
        try:
            await containers.check(anonymous=anonymous)
            await pulling.pull(parts.trees, self._runtime, sandbox, service.image, anonymous=anonymous)
            await containers.start(sandbox.id, name, service, anonymous=anonymous)
        except Problem as problem:
            if problem.code not in _OWN_FAULTS:
                raise
            return f"The service {name} cannot start: {problem.message}"
        cause = await self._until_ready(link, name, service)
        return cause and await self._described(name, cause)

    async def _until_ready(self, link: Link, name: str, service: Service) -> str | None:
        """Wait for a service. Returns why it will not be ready, if so. Its time counts from when it runs."""
        config, containers = self._parts.config, self._runtime.services
        assert containers
        limit, began, pause = config.sandbox.ready_timeout_seconds, time.monotonic(), 0.02
        running_since = None
        while state := (await containers.states(self._sandbox.id)).get(name):
            now = time.monotonic()
            if state.state == "ended":
                return state.cause
            if state.state == "running":
                running_since = running_since or now
                if (lacking := await self._lacks(link, name, service, state)) is None:
                    return None
                if now - running_since > limit:
                    return f"was not ready in {limit:g} seconds (sandbox.ready_timeout_seconds): {lacking}"
            elif now - began > config.kubernetes.start_timeout_seconds:
                return f"did not start in {now - began:.0f} seconds ({state.cause or 'no reason was given'})"
            await asyncio.sleep(pause := min(pause * 1.3, 1))
        return None  # The project got it after this pod was made, so it comes with the next.

    async def _lacks(self, link: Link, name: str, service: Service, state: ServiceState) -> str | None:
        """What a running service lacks to be ready, if anything."""
        assert self._runtime.services
        for port in service.ports:
            if not await _any_accepts(link, [port]):
                return f"nothing listens on port {port}; if it uses another, name that in its `ports`"
        if service.ready and not await self._runtime.services.passes(self._sandbox.id, name, service.ready):
            return f"its `ready` command, {' '.join(service.ready)}, does not pass"
        if not (service.ports or service.ready) and state.exposed and not await _any_accepts(link, state.exposed):
            ports = ", ".join(map(str, state.exposed))
            return f"nothing listens on its image's ports ({ports}); give it `ports` or a `ready` command"
        return None

    async def _described(self, name: str, cause: str) -> str:
        """A sentence on what became of a service, and the end of its log."""
        assert self._runtime.services
        parts, log = self._parts, ""
        with suppress(Problem):
            hidden = Secrets((await parts.store.read(secrets.environment, parts.vault, self._sandbox)).values())
            log = hidden.mask(await self._runtime.services.log(self._sandbox.id, name, _SHOWN_LINES))[-4000:].strip()
        return f"The service {name} {cause}." + (f" Its log ends:\n{log}" if log else "")

    async def watch(self, current: Callable[[], Sandbox], ask_to_sleep: Callable[[], None]) -> None:
        """Restart the services that die, and tell the threads that are at work.

        Where one cannot be restarted, the sandbox sleeps as soon as it is idle, so that its next turn has it again.
        """
        containers, measured_at = self._runtime.services, time.monotonic()
        known: set[str] = set()
        lost = False
        while containers:
            await asyncio.sleep(_LOOK_SECONDS)
            self._sandbox = current()
            if self._sandbox.state != "ready":
                continue
            try:
                states = await containers.states(self._sandbox.id)
                if not (known := known | states.keys()):
                    return
                due = time.monotonic() - measured_at > _MEASURE_SECONDS
                measured_at = time.monotonic() if due else measured_at
                for name in sorted(known - self._given_up):
                    if (state := states.get(name, _GONE)).state == "ended":
                        lost |= not await self._revive(name, state)
                    elif due:
                        await self._limit_disk(name)
            except Problem as problem:
                logger.info("cannot see to the services of sandbox %s: %s", self._sandbox.id, problem.message)
            if lost:
                ask_to_sleep()

    async def _revive(self, name: str, state: ServiceState) -> bool:
        """Restart a service that has died, and say so. False if it stays down until the sandbox next wakes."""
        assert self._runtime.services
        message, revived = await self._described(name, state.cause), False
        self._restarts[name] += 1
        if self._restarts[name] <= MOST_RESTARTS:
            with suppress(Problem):
                revived = await self._runtime.services.restart(self._sandbox.id, name)
        if not revived:
            self._given_up.add(name)
        outcome = "It has been started again." if revived else "It comes back once the sandbox has been idle."
        await warnings.service_failed(self._parts, self._sandbox, name, f"{message}\n{outcome}")
        return revived

    async def _limit_disk(self, name: str) -> None:
        assert self._runtime.services
        limit = self._parts.config.sandbox.disk
        if await self._runtime.services.end_if_larger(self._sandbox.id, name, limit):
            self._given_up.add(name)
            message = f"The service {name} was stopped, since it holds over {limit.human_readable()} (sandbox.disk)."
            await warnings.service_failed(self._parts, self._sandbox, name, message)


async def _any_accepts(link: Link, ports: Iterable[int]) -> bool:
    """Whether one of these ports accepts a connection from inside the sandbox."""
    for port in ports:
        stream = await link.open("connect", {"port": port})
        try:
            await stream.read()
            return True
        except Problem as problem:
            if problem.code != "port_closed":
                raise
        finally:
            stream.abort()
    return False
