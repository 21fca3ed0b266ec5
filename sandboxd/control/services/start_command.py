"""Runs a project's start command, each time that a sandbox starts or wakes."""

import asyncio

from sandboxd.control.sandboxes import lifecycle, provision
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.services import warnings
from sandboxd.errors import Invalid
from sandboxd.link.session import Link, LinkClosed
from sandboxd.rules.event_types import SetupOutput
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.services import START
from sandboxd.workspaces.setup import with_checked_lines

_SHOWN = 16_000
_ANSWER_SECONDS = 30


async def run(parts: ProvisionParts, link: Link, sandbox: Sandbox, project: Project | None) -> None:
    """Run the command with an agent's reach, and wait until it has ended or has become a server.

    A spare has yet to get its code, so it waits with this until it is claimed.
    """
    command = project and project.effective.start
    if not (command and sandbox.user) or sandbox.kind != "cloud" or sandbox.removal:
        return
    limit = parts.config.sandbox.ready_timeout_seconds
    async with provision.step(parts.trees, sandbox, "start_command"):
        try:
            async with asyncio.timeout(limit + _ANSWER_SECONDS):
                result = await link.call("start", {"command": with_checked_lines(command), "wait": limit})
        except TimeoutError:
            raise LinkClosed("the runner did not say how the start command went") from None
        if output := result["output"][-_SHOWN:]:
            shown = SetupOutput(type="output", stream="setup", text=output)
            await parts.store.write(lifecycle.log_to_waiting, parts.trees, sandbox.id, shown)
        last_lines = "\n".join(output[-4000:].splitlines()[-20:])
        if code := result.get("exit_code"):
            message = f"The start command ended with status {code}.\n{last_lines}".strip()
            if _holds_only_trusted_code(sandbox):
                raise Invalid("start", message)
        elif result["waiting"]:
            message = (
                f"The start command still runs after {limit:g} seconds (sandbox.ready_timeout_seconds), and is no "
                f"longer waited for. What never ends belongs in the background, with `&`.\n{last_lines}"
            ).strip()
        else:
            return
    await warnings.service_failed(parts, sandbox, START, message)


def _holds_only_trusted_code(sandbox: Sandbox) -> bool:
    """Whether a failure is the project's own. Otherwise someone's changes may be the cause, for a thread to mend."""
    trusted = sandbox.source is None or sandbox.source.is_trusted
    return trusted and not (sandbox.used or sandbox.saved or sandbox.carry)
