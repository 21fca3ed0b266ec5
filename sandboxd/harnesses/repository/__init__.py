"""The repository's own agent configuration, as a thread in a sandbox gets it.

No harness reads it from the checkout. The runner does, as a conversation is opened, and writes what may pass into the
harness's own folder. So sandboxd's settings always win, and nothing comes from before the checkout was in place.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from sandboxd.errors import Problem
from sandboxd.harnesses.base import AdapterHost, Process, Spec
from sandboxd.harnesses.repository import base_commit, mcp_files, settings, skills
from sandboxd.harnesses.repository.checkout import Checkout
from sandboxd.harnesses.repository.instructions import Instructions
from sandboxd.harnesses.repository.skills import Skill
from sandboxd.rules.event_types import HarnessConfigured
from sandboxd.rules.link_messages import McpServer

_MOST_LISTED = 500
_SHOWN = 12


@dataclass(frozen=True)
class Configuration:
    instructions: str = ""
    skills: dict[str, Skill] = field(default_factory=dict)
    mcp: dict[str, McpServer] = field(default_factory=dict)
    own: settings.Settings = field(default_factory=settings.Settings)
    """What was written for this harness alone."""
    loaded: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    """Its deny rules, which also hold for the MCP servers of the project and the image."""

    def event(self, spec: Spec) -> HarnessConfigured | None:
        """What the log says of it, if there is anything to say."""
        notes = [*self.skipped, *spec.role_notes]
        loaded, skipped = ([text[:500] for text in dict.fromkeys(each)][:_MOST_LISTED] for each in (self.loaded, notes))
        commit = spec.config_commit or None
        lines = [f"Not loaded: {text}" for text in skipped]
        if loaded:
            more = f" and {len(loaded) - _SHOWN} more" if len(loaded) > _SHOWN else ""
            place = f"the base commit {commit[:12]}" if commit else "the repository"
            lines.insert(0, f"Loaded from {place}: {'; '.join(loaded[:_SHOWN])}{more}")
        if not lines:
            return None
        message = "\n".join(lines)
        return HarnessConfigured(
            type="harness.configured", loaded=loaded, skipped=skipped, commit=commit, message=message
        )


async def load(spec: Spec, host: AdapterHost, start: Callable[..., Awaitable[Process]]) -> Configuration:
    """Read what this thread gets. `start` starts a process of the thread."""
    if host.local:
        return Configuration()

    async def git(arguments: list[str], input: bytes) -> bytes:
        process = await start(["git", "--no-replace-objects", *arguments], {})
        process.stdin.write(input)
        process.stdin.close()
        printed, complaint = await asyncio.gather(process.stdout.read(), process.stderr.read())
        if await process.wait():
            raise Problem("checkout", complaint.decode(errors="replace").strip()[-300:])
        return printed

    if spec.config_commit == "":
        return Configuration(skipped=["the repository's configuration: this outsider's code has no trusted base"])
    checkout = Checkout.around(host.cwd)
    try:
        if spec.config_commit:
            checkout = await base_commit.copy(git, spec.config_commit, checkout, host.state / "repository-base")
        return read(checkout, spec, host.env)
    except (Problem, OSError) as error:  # such as a folder that another thread removes meanwhile
        return Configuration(skipped=[f"the repository's configuration: {error}"])


def read(checkout: Checkout, spec: Spec, env: Mapping[str, str]) -> Configuration:
    """What a thread with this spec and these variables gets from a checkout."""
    told = Instructions(checkout)
    told.add_files()
    if not (tops := checkout.find(".claude", ".agents", ".codex", ".pi", ".mcp.json")) or not spec.agent_config:
        for top in tops:
            checkout.skip(top, "the project has turned the repository's agent configuration off")
        return Configuration(told.text(), loaded=checkout.loaded, skipped=checkout.skipped)
    told.add_rules()
    own = settings.Reader(checkout, "acp" if spec.acp else spec.provider, has_shell=spec.has_shell).read()
    for name in own.env.keys() & env.keys():
        del own.env[name]
        checkout.skipped.append(f"the variable {name}: the sandbox has its own")
    found = {}
    if spec.acp:
        for top in checkout.find(*skills.SKILL_FOLDERS, *skills.COMMAND_FOLDERS):
            checkout.skip(top, "ACP has no way to pass skills, though the agent may read them itself")
    else:
        found = skills.read(checkout, spec.provider, has_shell=spec.has_shell, taken=spec.skills)
    denied, turned_off = settings.denied_mcp(checkout)
    servers = mcp_files.read(checkout, spec, {**own.env, **env}, denied + turned_off)
    for name in sorted(spec.mcp.keys() - mcp_files.without_denied(spec.mcp, denied).keys()):
        checkout.skipped.append(f"the project's MCP server {name}: {mcp_files.DENIED}")
    text = "\n\n".join(filter(None, [told.text(), *own.instructions]))
    return Configuration(text, found, servers, own, checkout.loaded, checkout.skipped, denied)
