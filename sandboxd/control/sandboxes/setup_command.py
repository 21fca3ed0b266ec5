"""Runs a project's set-up command: with full access on trusted code, and with an agent's on any other."""

import asyncio
from collections.abc import Awaitable, Callable

from sandboxd.control.projects import secrets
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.errors import Invalid, Problem
from sandboxd.link.session import Link
from sandboxd.rules.event_types import SetupOutdated, SetupOutput
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.workspaces import setup

_TRUST = "A person who has read the code can start a new thread on it with --trust"
_OUTDATED = (
    "This code is not trusted, so set-up ran on its trusted base. A manifest or a lock file differs from the base's, "
    "so set-up ran again with an agent's reach, and failed. The base's installation is kept."
)
_NO_BASE = "This code is not trusted and has no trusted base at hand, so set-up ran with an agent's reach, and failed."


async def show(parts: ProvisionParts, sandbox: Sandbox, text: str) -> None:
    """Add to set-up's output in the logs of the threads that wait for a sandbox."""
    output = SetupOutput(type="output", stream="setup", text=text)
    await parts.store.write(lambda tx: lifecycle.log_to_waiting(tx, parts.trees, sandbox.id, output))


class SetUp:
    def __init__(
        self,
        parts: ProvisionParts,
        link: Link,
        sandbox: Sandbox,
        command: str,
        on_output: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._parts, self._link, self._sandbox, self._command = parts, link, sandbox, command
        self._on_output = on_output

    async def is_current(self) -> bool:
        return await setup.is_current(self._link, self._command)

    async def run_with_full_access(self, *, shared: bool = False) -> None:
        """Run set-up with its own secrets and any public host. Only trusted code may ever have been on the volume.

        `shared` says that other sandboxes will be cloned from the result.
        """
        link, sandbox = self._link, self._sandbox
        own = await self._parts.store.read(secrets.environment, self._parts.vault, sandbox, True)
        try:
            with self._parts.gateway.setup_runs.open(sandbox.id) as token:
                await self._in_time(setup.run(link, self._command, self._show, token=token, secrets=own, shared=shared))
        except Problem as problem:
            if problem.code == "setup" and sandbox.restricted:
                raise Problem(
                    "setup", f"{problem.message}\nIt had no secret, as the thread is restricted. {_TRUST}."
                ) from None
            raise

    async def is_outdated(self, base: str | None) -> bool:
        """Whether the workspace asks for other packages than `base` did."""
        return base is None or await setup.manifests_differ(self._link, self._command, base)

    async def run_with_agent_access(self, *, has_base: bool) -> None:
        """Run set-up with only the hosts and secrets that an agent has.

        If this fails, the threads start all the same, on what was installed before, and are told why.
        """
        try:
            async with setup.undone_on_failure(self._link):
                await self._in_time(setup.run(self._link, self._command, self._show))
        except Problem as problem:
            if problem.code != "setup":
                raise
            cause = _OUTDATED if has_base else _NO_BASE
            await self._warn(f"{cause} {_TRUST}, which gives set-up its full reach.\n{problem.message}")

    async def _in_time(self, running: Awaitable[None]) -> None:
        limit = self._parts.config.sandbox.setup_timeout_seconds
        try:
            async with asyncio.timeout(limit):
                await running
        except TimeoutError:
            raise Invalid("setup", f"set-up ran for over {limit:g} seconds (sandbox.setup_timeout_seconds)") from None

    async def _show(self, text: str) -> None:
        self._on_output(text)
        await show(self._parts, self._sandbox, text)

    async def _warn(self, message: str) -> None:
        warning = SetupOutdated(type="setup.outdated", message=message, text=f"[sandboxd] {message}")
        await self._parts.store.write(lifecycle.warn_active, self._parts.trees, self._sandbox.id, warning)
