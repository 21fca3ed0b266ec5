"""How a file in a repository's `.claude/agents` meets an agent of the same name. sandboxd's own definitions win."""

from sandboxd.agents.definition import Declared

FOLDER = ".claude/agents"
SCOPE = "repository"
"""The layer's name. It lies over the bundled agents and under all others."""


def within(bundled: Declared, theirs: Declared) -> Declared:
    """The fields of a repository's file that has a bundled agent's name: it may narrow that role, and not widen it."""
    fields = theirs.copy()
    for name in ("tools", "delegates", "mcp"):
        limit, asked = bundled.get(name), theirs.get(name)
        if isinstance(limit, tuple) and name in theirs:
            kept = tuple(each for each in limit if not isinstance(asked, tuple) or each in asked)
            fields[name] = kept
    if bundled.get("read_only"):
        fields["read_only"] = True
    return fields
