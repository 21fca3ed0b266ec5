"""What a definition forbids, and whether a harness can be held to it."""

from sandboxd.agents.definition import Definition
from sandboxd.agents.tool_names import TOOLS
from sandboxd.errors import Invalid

_SEPARATE_TOOLS = ("claude", "pi")


def enforceable(definition: Definition, provider: str) -> None:
    """Refuse a definition whose policy this provider would ignore. The runner enforces read-only for all."""
    if cause := _obstacle(definition, provider):
        raise Invalid(
            "unenforceable",
            f"the agent {definition.name!r} cannot run on {provider}: {cause}. Use --provider claude or --provider pi",
        )


def _obstacle(definition: Definition, provider: str) -> str | None:
    if provider in _SEPARATE_TOOLS:
        return None
    if provider in ("shell", "external"):
        return "sandboxd runs no model there that could follow a role"
    withheld = set() if definition.tools is None else {*TOOLS} - {*definition.tools}
    if definition.read_only:
        withheld.discard("edit")
    if provider == "codex":
        if "shell" in withheld:
            return "its tools leave out `shell`, which is Codex's only way to read a file"
        if "edit" in withheld:
            return "its tools leave out `edit`, which Codex gives up only with `read_only: true`"
        return None
    if withheld:
        return f"ACP has no way to withhold a tool ({', '.join(sorted(withheld))})"
    return "ACP has no way to pass skills" if definition.skills else None
