"""What a list of tools in an agent's file means here, whichever harness's names it uses."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sandboxd.rules.mcp_tools import ENTRY_PATTERN, matches, server_of

TOOLS = ("read", "search", "shell", "edit")
"""The harness-neutral vocabulary. Each adapter maps these to its harness's own tools."""

_ALIASES = {"grep": "search", "glob": "search", "find": "search", "ls": "search", "bash": "shell", "write": "edit"}
# Naming one of these does not grant `edit`, which is more, but it needs no mention beside it.
_PART_OF_EDIT = ("multiedit", "notebookedit")
_SPAWNERS = ("agent", "task")
_WORD = re.compile(r"([^\s,()]+)(?:\(([^)]*)\)?)?")


@dataclass
class ToolList:
    kinds: set[str] = field(default_factory=set)
    everything: bool = False
    mcp: list[str] = field(default_factory=list)
    """As `SERVER` or `SERVER/TOOL`; `*` is every server."""
    spawns: bool = False
    delegates: list[str] = field(default_factory=list)
    """The names in `Agent(one, two)`."""
    lacking: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    """Entries such as `Bash(git log:*)`. In an agent's file, Claude Code too takes them for the whole tool."""

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "ToolList":
        found = cls()
        for word in (word for text in texts for word in _WORD.finditer(text)):
            name = word[1].lower()
            if name in ("all", "*"):
                found.everything = True
            elif (kind := _ALIASES.get(name, name)) in TOOLS:
                found.kinds.add(kind)
                found.patterns += [word[0]] if word[2] else []
            elif name in _SPAWNERS:
                found.spawns = True
                found.delegates += [each.strip() for each in (word[2] or "").split(",") if each.strip()]
            elif name.startswith("mcp__") and (entry := mcp_entry(word[1])):
                found.mcp.append(entry)
            elif name not in ("skill", "none", "false"):
                found.lacking.append(word[0])
        if "edit" in found.kinds:
            found.lacking = [name for name in found.lacking if name.lower() not in _PART_OF_EDIT]
        return found


def mcp_entry(word: str) -> str | None:
    """`mcp__SERVER__TOOL` or `SERVER/TOOL`, with or without the tool, in the second form. None if it is neither."""
    if word.lower().startswith("mcp__"):
        word = word[5:].replace("__", "/", 1)
    word = word.removesuffix("/*")
    return word if word == "*" or re.fullmatch(ENTRY_PATTERN, word) else None


def without_mcp(allowed: tuple[str, ...] | None, denied: list[str]) -> tuple[str, ...]:
    """The entries that cover no denied tool. A list cannot say "all but one", so such an entry goes whole."""

    def overlap(one: str, other: str) -> bool:
        mine, theirs = (entry.partition("/")[2] or "*" for entry in (one, other))
        same_server = other == "*" or server_of(one) == server_of(other)
        return same_server and (matches([mine], theirs) or matches([theirs], mine))

    return tuple(entry for entry in allowed or () if not any(overlap(entry, other) for other in denied))
