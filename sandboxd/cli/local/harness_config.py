"""What `sandboxd connect` changes in each harness's own configuration."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from sandboxd.client import conversations
from sandboxd.client.discovery import data_dir
from sandboxd.errors import Invalid

_HOOK_EVENTS = ("UserPromptSubmit", "PostToolUse", "Stop")
_OUR_TOOLS = "mcp__sandboxd__"
_FORWARDED = ["SANDBOXD_URL", "SANDBOXD_TOKEN", "SANDBOXD_THREAD_ID", "SANDBOXD_DATA_DIR", "XDG_DATA_HOME"]
_POINTER = """\
<!-- sandboxd -->
To delegate work to other agents or models, use the tools of the `sandboxd` MCP server: `models`, `spawn`, then `wait`.
Each child runs in a container with a fresh checkout and sees none of this conversation, so give it a whole task.
Its report is its own claim: check it. `sandboxd thread pull ID` fetches its changes.
<!-- /sandboxd -->
"""
_PI_EXTENSION = """\
// Written by `sandboxd connect pi`. It hands each conversation the unread notices of its sandboxd children.
const [[program, ...args], ourTools, conversationArgument] = %s;
const conversation = (context) => context.sessionManager.getSessionId();

export default function (pi) {
  pi.on("tool_call", (event, context) => {
    if (event.toolName.startsWith(ourTools)) event.input[conversationArgument] = conversation(context);
  });
  const unread = async (context) => {
    const { stdout } = await pi.exec(program, [...args, "--conversation", conversation(context)], { timeout: 10000 });
    const content = stdout && JSON.parse(stdout).hookSpecificOutput.additionalContext;
    return content ? { customType: "sandboxd", content, display: true } : undefined;
  };
  pi.on("before_agent_start", async (_, context) => ({ message: await unread(context) }));
  pi.on("turn_end", async (_, context) => {
    const message = await unread(context);
    if (message) pi.sendMessage(message, { deliverAs: "steer", triggerTurn: true });
  });
}
"""

Table = MutableMapping[str, Any]


@dataclass(frozen=True)
class Change:
    """A file's text before and after. JSON is laid out alike in both, so that only real changes differ."""

    path: Path
    before: str
    after: str

    def content(self) -> bytes:
        crlf = self.path.exists() and b"\r\n" in self.path.read_bytes()
        return self.after.replace("\n", "\r\n" if crlf else "\n").encode()


def changes(harness: str, *, connect: bool) -> list[Change]:
    """What it takes to connect the harness, or to undo that. Nothing is written."""
    planned = {"claude": _claude, "codex": _codex, "pi": _pi}[harness](connect)
    return [change for change in planned if change.before != change.after]


def _claude(connect: bool) -> list[Change]:
    moved = os.environ.get("CLAUDE_CONFIG_DIR")
    home = Path(moved) if moved else Path.home() / ".claude"
    # Without `alwaysLoad`, the first turn may start before the tools are there.
    server = _server(type="stdio", alwaysLoad=True) if connect else None
    return [
        _edit((home if moved else home.parent) / ".claude.json", lambda file: _set(file, "mcpServers", server)),
        _edit(home / "settings.json", lambda file: _set_hooks(file, connect, "PreToolUse")),
    ]


def _codex(connect: bool) -> list[Change]:
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    # Codex hands an MCP server only the variables that are named, and would end a tool call after a minute. It
    # starts a turn without the tools of a server that takes over a second to load, unless that one is required.
    settings = {"env_vars": _FORWARDED, "required": True, "startup_timeout_sec": 60, "tool_timeout_sec": 3700}
    server = _server(**settings) if connect else None
    return [
        _edit(home / "config.toml", lambda file: _set(file, "mcp_servers", server)),
        _edit(home / "hooks.json", lambda file: _set_hooks(file, connect)),
        _point(home / "AGENTS.md", connect),
    ]


def _pi(connect: bool) -> list[Change]:
    home = Path(os.environ.get("PI_CODING_AGENT_DIR") or Path.home() / ".pi" / "agent")
    server = _server(exposure="direct") if connect else None
    extension = home / "extensions" / "sandboxd.js"
    settings = json.dumps([_command("hook"), _OUR_TOOLS, conversations.ARGUMENT])
    return [
        _edit(home / "mcp.json", lambda file: _set(file, "mcpServers", server)),
        Change(extension, _read(extension), _PI_EXTENSION % settings if connect else ""),
        _point(home / "AGENTS.md", connect),
    ]


def _command(name: str) -> list[str]:
    """A command that needs no PATH, and never imports a `sandboxd` folder from the directory that it runs in."""
    pinned = ["env", f"SANDBOXD_DATA_DIR={data_dir()}"] if os.environ.get("SANDBOXD_DATA_DIR") else []
    return [*pinned, sys.executable, "-P", "-m", "sandboxd", name]


def _server(**more: object) -> dict[str, object]:
    program, *arguments = _command("mcp")
    return {"command": program, "args": arguments, **more}


def _set(file: Table, section: str, server: dict[str, object] | None) -> None:
    """Sets or removes our entry, and keeps any keys that the person added to it."""
    if server is None:
        if file.get(section, {}).pop("sandboxd", None) is not None and not file[section]:
            del file[section]
    elif section not in file:
        file[section] = {"sandboxd": server}
    elif "sandboxd" not in file[section]:
        file[section]["sandboxd"] = server
    else:
        file[section]["sandboxd"].update(server)


def _set_hooks(file: Table, connect: bool, *before_our_tools: str) -> None:
    hooks = [{"type": "command", "command": shlex.join(_command("hook")), "timeout": 10}]
    for event in (*_HOOK_EVENTS, *before_our_tools):
        ours = {"matcher": f"{_OUR_TOOLS}.*", "hooks": hooks} if event in before_our_tools else {"hooks": hooks}
        groups = file.get("hooks", {}).get(event, [])
        if connect and ours in groups:
            continue
        wanted = [group for group in groups if not _is_ours(group)] + [ours] * connect
        if wanted:
            file.setdefault("hooks", {})[event] = wanted
        elif groups:
            del file["hooks"][event]
            if not file["hooks"]:
                del file["hooks"]


def _is_ours(group: Table) -> bool:
    return [hook.get("command", "").endswith(" -m sandboxd hook") for hook in group.get("hooks", [])] == [True]


def _edit(path: Path, edit: Callable[[Table], None]) -> Change:
    def dump(document: Table) -> str:
        if path.suffix == ".toml":
            return tomlkit.dumps(document)
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n" if document else ""

    text = _read(path)
    try:
        document = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
        before = dump(document)
        edit(document)
    except (ValueError, TypeError, AttributeError) as error:
        raise Invalid("config", f"{path} is not as its harness writes it ({error}); nothing was changed") from error
    return Change(path, before, dump(document))


def _point(path: Path, connect: bool) -> Change:
    """Adds or removes the lines of an instructions file that point to sandboxd's tools.

    Codex and Pi do not put an MCP server's instructions before the model.
    """
    before = _read(path)
    if connect and _POINTER in before:
        return Change(path, before, before)
    theirs = re.sub(r"\n?<!-- sandboxd -->\n.*?<!-- /sandboxd -->\n?", "", before, flags=re.DOTALL)
    return Change(path, before, theirs + ("\n" if theirs else "") + _POINTER if connect else theirs)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeError as error:
        raise Invalid("config", f"{path} is not UTF-8 text; nothing was changed") from error
