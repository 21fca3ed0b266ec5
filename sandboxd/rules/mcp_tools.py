"""Which tools of the gateway's MCP servers a thread may call.

A project and an agent definition each list entries: `SERVER` for all of a server's tools, or `SERVER/TOOL`, where `*`
stands for any characters. A tool must pass every list that there is.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees.thread import Thread

# Harnesses call a tool `mcp__SERVER__TOOL`, so a server's name holds no double underscore.
SERVER_PATTERN = r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*"
ENTRY_PATTERN = rf"^{SERVER_PATTERN}(?:/[A-Za-z0-9_.*/-]+)?$"


def server_of(entry: str) -> str:
    return entry.partition("/")[0]


def matches(patterns: Iterable[str], tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


@dataclass(frozen=True)
class ToolGrant:
    """The tools of one server that one thread may call."""

    lists: tuple[Sequence[str], ...]
    """The patterns of the project, and those of the thread's role if it has any."""
    only_reading: bool = False
    """A tool must also be one that its server marks as read-only."""

    def names(self, tool: str) -> bool:
        return all(matches(patterns, tool) for patterns in self.lists)


def grant(project: Project | None, thread: Thread, server: str) -> ToolGrant | None:
    """What the thread may call of this server, or None if it does not get the server."""
    if project is None or thread.restricted or thread.where == "local":
        return None
    lists = tuple(
        [entry.partition("/")[2] or "*" for entry in entries if server_of(entry) == server]
        for entries in (project.mcp, thread.mcp)
        if entries is not None
    )
    return ToolGrant(lists, only_reading=thread.read_only and thread.mcp is None) if all(lists) else None


def servers(project: Project | None, thread: Thread, configured: Collection[str]) -> list[str]:
    """The servers that the thread's harness is given."""
    return [server for server in configured if grant(project, thread, server)]
