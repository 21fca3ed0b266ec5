"""What an agent definition says, and how its fields are read."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypedDict, cast

import yaml

from sandboxd.agents.frontmatter import Document, broken
from sandboxd.rules.thinking import THINKING_LEVELS

TOOLS = ("read", "search", "shell", "edit")
"""The harness-neutral vocabulary. Each adapter maps these to its harness's own tools."""

# The harnesses' own names, so that a file written for one of them works here.
_TOOL_ALIASES = {"grep": "search", "glob": "search", "find": "search", "ls": "search", "bash": "shell", "write": "edit"}

# Other tools' fields that restrict an agent. To ignore one would give it more than its author meant.
_FOREIGN_POLICY = {
    "disallowedtools": "tools",
    "disallowed_tools": "tools",
    "allowed_tools": "tools",
    "deny_tools": "tools",
    "permission": "tools",
    "permissionmode": "read_only",
    "sandbox_mode": "read_only",
    "reasoning": "thinking",
    "effort": "thinking",
}


@dataclass(frozen=True)
class Source:
    scope: str
    path: str


@dataclass(frozen=True)
class Definition:
    """A named role, after every layer that speaks of it has been applied."""

    name: str
    description: str = ""
    model: str | None = None
    thinking: str | None = None
    tools: tuple[str, ...] | None = None
    """None means every tool."""
    skills: tuple[str, ...] = ()
    delegates: tuple[str, ...] | None = None
    """The agents that it may spawn; None means any thread."""
    read_only: bool = False
    check: str | None = None
    """The default check of its threads; an empty one is none."""
    body: str = ""
    sources: tuple[Source, ...] = ()
    """The files that it comes from, lowest layer first."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each declared field, the scope whose value counts."""

    @property
    def bundled(self) -> bool:
        return any(source.scope == "bundled" for source in self.sources)

    @property
    def kind(self) -> str:
        if not self.bundled:
            return "custom"
        return "overridden" if set(self.origins.values()) - {"bundled"} else "bundled"

    @property
    def can_delegate(self) -> bool:
        """Whether this agent can start children.

        Delegating is a shell command, so it takes a shell as well as someone to delegate to.
        """
        return self.delegates != () and (self.tools is None or "shell" in self.tools)


class Declared(TypedDict, total=False):
    """The fields of `Definition` that a file may set."""

    description: str
    model: str | None
    thinking: str | None
    tools: tuple[str, ...] | None
    skills: tuple[str, ...]
    delegates: tuple[str, ...] | None
    read_only: bool
    check: str
    body: str


def agent_name(text: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"\w[\w .-]{0,63}", name):
        raise broken(f"{text[:80]!r} is not a name; use up to 64 letters, digits, `-`, `_` and `.`")
    return name


def thinking_level(text: str) -> str:
    if text.lower() not in THINKING_LEVELS:
        raise broken(f"{text[:80]!r} is not a thinking level; use one of {', '.join(THINKING_LEVELS)}")
    return text.lower()


def declared_name(document: Document) -> str | None:
    _, node = document.entries.get("name", (None, None))
    return None if node is None or _is_blank(node) else agent_name(_text("name", node))


def declared_fields(document: Document) -> Declared:
    """The fields of `Definition` that this file sets. One left blank is not set."""
    fields: dict[str, object] = {"body": document.body} if document.body else {}
    for key, (_, node) in document.entries.items():
        if key in _READERS:
            if not _is_blank(node):
                fields[key] = _READERS[key](key, node)
        elif key != "name" and (meant := _FOREIGN_POLICY.get(key) or _misspelt(key)):
            raise broken(f"`{key}` is not a field of a definition; use `{meant}`")
    return cast(Declared, fields)


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value.strip().lower() in {"", "null", "~"}


def _misspelt(key: str) -> str | None:
    # `mode` is another tool's field, and harmless.
    return None if key == "mode" else next(iter(difflib.get_close_matches(key, _READERS, n=1, cutoff=0.8)), None)


def _text(key: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise broken(f"`{key}` must be text; put quotes around it")
    return " ".join(node.value.split())


def _words(key: str, node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.MappingNode):
        raise broken(f"`{key}` must be a list, such as `{key}: [one, two]`")
    words = [_text(key, item) for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value.split(",")
    found = tuple(dict.fromkeys(word.strip().lower() for word in words if word.strip()))
    return () if found in {("none",), ("false",)} else found


def _tools(key: str, node: yaml.Node) -> tuple[str, ...] | None:
    words = {_TOOL_ALIASES.get(word, word) for word in _words(key, node)}
    if words & {"all", "*"}:
        return None
    if unknown := sorted(words - {*TOOLS}):
        raise broken(f"{unknown[0]!r} is not a tool; the tools are {', '.join(TOOLS)}")
    return tuple(tool for tool in TOOLS if tool in words)


def _delegates(key: str, node: yaml.Node) -> tuple[str, ...] | None:
    words = _words(key, node)
    return None if words in {("any",), ("all",), ("*",), ("true",)} else tuple(map(agent_name, words))


def _command(key: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or "\0" in node.value:
        raise broken(f"`{key}` must be a shell command; put quotes around it")
    return "" if node.value.strip().lower() == "none" else str(node.value).strip()


def _flag(key: str, node: yaml.Node) -> bool:
    word = _text(key, node).lower()
    if word not in {"true", "yes", "false", "no"}:
        raise broken(f"`{key}` must be true or false")
    return word in {"true", "yes"}


_READERS: dict[str, Callable[[str, yaml.Node], object]] = {
    "description": _text,
    "model": lambda key, node: None if _text(key, node).lower() == "inherit" else _text(key, node),
    "thinking": lambda key, node: thinking_level(_text(key, node)),
    "tools": _tools,
    "skills": lambda key, node: tuple(map(agent_name, _words(key, node))),
    "delegates": _delegates,
    "read_only": _flag,
    "check": _command,
}
