"""What an agent definition says, and how its fields are read."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypedDict, cast

import yaml

from sandboxd.agents.frontmatter import Document, broken
from sandboxd.agents.tool_names import TOOLS, ToolList, mcp_entry, without_mcp
from sandboxd.errors import Invalid
from sandboxd.rules.thinking import THINKING_LEVELS

# Other tools' fields that restrict an agent. To ignore one would give it more than its author meant.
_FOREIGN_POLICY = {"deny_tools": "tools", "permission": "tools", "sandbox_mode": "read_only", "reasoning": "thinking"}
# Claude Code's fields that have no counterpart here, and one that it ignores itself.
_NOT_APPLIED = {
    "hooks": "an agent's own hooks are not run; put them in .claude/settings.json",
    "mcpservers": "an agent starts no MCP server of its own; put it in .mcp.json",
    "maxturns": "a thread's limits are set as it is spawned",
    "memory": "a thread keeps no memory beyond its conversation",
    "isolation": "spawn with `--where fresh` for a checkout of its own",
    "allowed_tools": "it restricts nothing, as in Claude Code; use `tools`",
}
_READ_APART = ("name", "tools", "disallowedtools", "disallowed_tools", "permissionmode", "effort")
_OURS_ALONE = ("check", "read_only", "delegates", "thinking", "mcp")
"""Claude Code has no such fields, so they are not taken from its files."""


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
    mcp: tuple[str, ...] | None = None
    """The `SERVER` and `SERVER/TOOL` that it may use, of those that the project has; None means all."""
    skills: tuple[str, ...] = ()
    checkout_skills: tuple[str, ...] = ()
    """The skills that it is told to use, of those that the repository has."""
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
    notes: tuple[str, ...] = ()
    """What was left out of its files, and why."""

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
    mcp: tuple[str, ...] | None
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


def claude_name(text: str) -> str:
    """A name that Claude Code takes, which may be any text, as one of ours."""
    return agent_name(re.sub(r"[^\w .-]+", "-", text.strip()).strip("-. ")[:64] or text)


def declared_name(document: Document) -> str | None:
    _, node = document.entries.get("name", (None, None))
    return None if node is None or _is_blank(node) else claude_name(_text("name", node))


def declared_fields(document: Document, *, for_claude: bool = False) -> tuple[Declared, list[str]]:
    """The fields of `Definition` that this file sets, and notes on what was left out. A blank field is not set.

    A file that is `for_claude` is one of Claude Code's own, and is refused for nothing that Claude Code lets pass.
    """
    fields: dict[str, object] = {"body": document.body} if document.body else {}
    given = {key: node for key, (_, node) in document.entries.items() if not _is_blank(node)}
    notes = []
    for key in document.entries:
        try:
            if key in given and key in _NOT_APPLIED:
                notes.append(f"`{document.entries[key][0].value}` is ignored: {_NOT_APPLIED[key]}")
            elif key in given and for_claude and key in _OURS_ALONE:
                notes.append(f"`{key}` is ignored, as in Claude Code; it works in .sandboxd/agents")
            elif key in given and key in _READERS:
                fields[key] = _READERS[key](key, given[key])
            elif key not in FIELDS and (meant := _FOREIGN_POLICY.get(key) or _misspelt(key)):
                raise broken(f"`{key}` is not a field of a definition; use `{meant}`")
        except Invalid as error:
            if not for_claude:
                raise
            notes.append(f"`{key}` is ignored: {error.message}")
    if (effort := str(given["effort"].value).lower() if "effort" in given else "") in THINKING_LEVELS:
        fields.setdefault("thinking", effort)
    if "permissionmode" in given and given["permissionmode"].value == "plan":
        fields.setdefault("read_only", True)
    declared = cast(Declared, fields)
    return declared, notes + _read_tools(given, declared, for_claude)


def _read_tools(given: dict[str, yaml.Node], fields: Declared, for_claude: bool) -> list[str]:
    """Set what `tools` and `disallowedTools` say. A list of tools also covers MCP and Claude Code's `Agent`."""
    notes = []
    if "tools" in given:
        listed = ToolList.parse(_items("tools", given["tools"]))
        fields["tools"] = None if listed.everything else tuple(tool for tool in TOOLS if tool in listed.kinds)
        fields.setdefault("mcp", None if listed.everything or "*" in listed.mcp else tuple(listed.mcp))
        if listed.delegates:
            fields.setdefault("delegates", tuple(map(claude_name, listed.delegates)))
        elif for_claude and not (listed.spawns or listed.everything):
            fields["delegates"] = ()
        if listed.lacking:
            notes.append(f"sandboxd has no such tool, so it is left out: {', '.join(listed.lacking)}")
        if listed.patterns:
            notes.append(f"a pattern gives the whole tool, as in Claude Code: {', '.join(listed.patterns)}")
    for key in sorted({"disallowedtools", "disallowed_tools"} & given.keys()):
        denied = ToolList.parse(_items(key, given[key]))
        if denied.kinds or denied.everything:
            allowed = TOOLS if (tools := fields.get("tools")) is None else tools
            fields["tools"] = tuple(tool for tool in allowed if tool not in denied.kinds and not denied.everything)
        if denied.spawns:
            fields["delegates"] = ()
        if denied.mcp or denied.everything:
            fields["mcp"] = without_mcp(fields.get("mcp"), denied.mcp or ["*"])
            notes.append(f"with MCP tools disallowed, it gets only these: {', '.join(fields['mcp'] or ['none'])}")
    return notes


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value.strip().lower() in {"", "null", "~"}


def _misspelt(key: str) -> str | None:
    known = [*_READERS, "tools", "disallowedtools"]
    # `mode` is another tool's field, and harmless.
    return None if key == "mode" else next(iter(difflib.get_close_matches(key, known, n=1, cutoff=0.8)), None)


def _text(key: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise broken(f"`{key}` must be text; put quotes around it")
    return " ".join(node.value.split())


def _items(key: str, node: yaml.Node) -> list[str]:
    if isinstance(node, yaml.MappingNode):
        raise broken(f"`{key}` must be a list, such as `{key}: [one, two]`")
    return [_text(key, item) for item in node.value] if isinstance(node, yaml.SequenceNode) else [node.value]


def _words(key: str, node: yaml.Node, *, keep_case: bool = False) -> tuple[str, ...]:
    words = [word.strip() for item in _items(key, node) for word in item.split(",") if word.strip()]
    if [word.lower() for word in words] in (["none"], ["false"]):
        return ()
    return tuple(dict.fromkeys(word if keep_case else word.lower() for word in words))


def _skill_name(text: str) -> str:
    return agent_name(text.rpartition(":")[2])  # Claude Code puts a plugin's name before its skills'.


def _mcp(key: str, node: yaml.Node) -> tuple[str, ...] | None:
    entries = {word: mcp_entry(word) for word in _words(key, node, keep_case=True)}
    if wrong := [word for word, entry in entries.items() if not entry]:
        raise broken(f"{wrong[0][:80]!r} is not an MCP server or tool; write SERVER or SERVER/TOOL")
    return None if {"all", "*"} & {word.lower() for word in entries} else tuple(filter(None, entries.values()))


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
    "description": lambda key, node: " ".join(_text(key, node).replace("\\n", " ").split()),  # as Claude Code does
    "model": lambda key, node: None if _text(key, node).lower() == "inherit" else _text(key, node),
    "thinking": lambda key, node: thinking_level(_text(key, node)),
    "mcp": _mcp,
    "skills": lambda key, node: tuple(map(_skill_name, _words(key, node))),
    "delegates": _delegates,
    "read_only": _flag,
    "check": _command,
}
FIELDS = (*_READERS, *_READ_APART)
