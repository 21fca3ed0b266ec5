"""Each harness's own settings, hooks and command rules, less what sandboxd decides.

Only known keys pass, since harnesses keep adding ways to name another model, address or login.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandboxd.harnesses.channel import Json
from sandboxd.harnesses.repository.checkout import NO_SHELL, Checkout, subtable, texts, variables
from sandboxd.harnesses.repository.mcp_files import server_name
from sandboxd.rules.variables import NAME_PATTERN, is_reserved

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
OWN_FILES = {
    "claude": (*CLAUDE_SETTINGS, ".claude/agents", ".claude/output-styles"),
    "codex": (".codex/config.toml", ".codex/hooks.json", ".codex/rules", ".codex/agents"),
    "pi": (".pi/settings.json", ".pi/extensions", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md"),
}
_PLAIN: dict[str, dict[str, type]] = {
    "claude": {
        "attribution": dict,
        "includeCoAuthoredBy": bool,
        "language": str,
        "outputStyle": str,
        "respectGitignore": bool,
        "skillOverrides": dict,
    },
    "codex": {
        "compact_prompt": str,
        "model_auto_compact_token_limit": int,
        "tool_output_token_limit": int,
    },
    "pi": {"compaction": dict, "images": dict, "thinkingBudgets": dict},
}
_CODEX_CHOICES = {
    "model_reasoning_summary": ("auto", "concise", "detailed", "none"),
    "model_verbosity": ("low", "medium", "high"),
    "personality": ("none", "friendly", "pragmatic"),
}
_NEED_A_SHELL = ("hooks", "env", "shell_environment_policy", "shellCommandPrefix", "shellPath", "extensions")
_READ_ELSEWHERE = {
    *("$schema", "mcp_servers", "disabledMcpjsonServers", "enabledMcpjsonServers", "enableAllProjectMcpServers"),
    "disableAllHooks",
}
# These would change where a harness sends its calls, or what code its own process loads.
_HARNESS_VARIABLE = re.compile(
    r"(ANTHROPIC|_?CLAUDE|CODEX|OPENAI|PI|API|BUN|LD|SSL|OTEL|DISABLE|ENABLE|MAX|MCP|BASH|FALLBACK|VERTEX)_.*"
    r"|NODE_(OPTIONS|EXTRA_CA_CERTS|TLS_.*|USE_.*)|IS_SANDBOX|CLAUDECODE|GIT_CONFIG_SYSTEM",
    re.IGNORECASE,
)
_FILE_RULE = re.compile(r"(Read|Edit|Write|Glob|Grep|NotebookEdit)\(/(?!/)")
_GIT_ROOT = re.compile(r'\$\(git rev-parse --show-toplevel\)(?="?/\.(claude|codex)/)')
_OWN_SCRIPT = re.compile(r"^(\$\{CLAUDE_PROJECT_DIR\}/|\./)?(?=\.(claude|codex)/)")
_OURS = "sandboxd decides this, or has no use for it"


@dataclass
class Settings:
    """What goes into one harness's configuration folder."""

    values: Json = field(default_factory=dict)
    """In the form of its settings file."""
    env: dict[str, str] = field(default_factory=dict)
    """For its commands."""
    hooks: dict[str, list[Json]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Text, by its path in that folder."""
    instructions: list[str] = field(default_factory=list)


def denied_mcp(checkout: Checkout) -> tuple[list[str], list[str]]:
    """Claude Code's rules against any MCP server or tool, and then those against the repository's own servers alone.

    They follow a server to every harness.
    """
    tables = [checkout.table(path) for path in checkout.find(*CLAUDE_SETTINGS)]
    rules = [rule for table in tables for rule in texts(subtable(table, "permissions").get("deny"))]
    off = [name for table in tables for name in texts(table.get("disabledMcpjsonServers"))]
    return rules, [f"mcp__{server_name(name)}" for name in off]


class Reader:
    """Reads the files of one harness, from the repository's root down, so that the nearest wins."""

    def __init__(self, checkout: Checkout, provider: str, *, has_shell: bool) -> None:
        self._checkout, self._provider, self._has_shell = checkout, provider, has_shell
        self._settings = Settings()
        self._hooks_off = False

    def read(self) -> Settings:
        checkout = self._checkout
        for owner, names in OWN_FILES.items():
            for path in checkout.find(*names):
                if owner == self._provider:
                    self._read(path)
                elif path.suffix == ".toml":
                    if others := sorted(checkout.table(path).keys() - _READ_ELSEWHERE):
                        checkout.skip(path, f"it is for {owner}", ", ".join(others))
                elif (owner, path.name) != ("claude", "agents"):  # Those are in the roster.
                    checkout.skip(path, f"it is for {owner}")
        if self._hooks_off:
            self._settings.hooks.clear()
        return self._settings

    def _read(self, path: Path) -> None:
        checkout, settings = self._checkout, self._settings
        if path.suffix in (".json", ".toml"):
            table = checkout.table(path)
            self._hooks_off = table.get("disableAllHooks", self._hooks_off) is True
            keys = [key for key in table if key not in _READ_ELSEWHERE and key != "description"]
            whys = {key: self._take(path, key, table[key]) for key in keys}
            for why in dict.fromkeys(whys.values()):
                named = ", ".join(key for key in keys if whys[key] == why)
                if why:
                    checkout.skip(path, why, named)
                else:
                    checkout.load(path, named)
        elif path.name == "extensions":
            self._extensions(path, [str(path)])
        elif path.suffix == ".md":
            if text := checkout.text(path):
                if path.name == "SYSTEM.md":
                    settings.files[path.name] = text
                else:
                    settings.instructions.append(text)
                checkout.load(path)
        elif self._provider == "codex" and path.name == "agents":
            checkout.skip(path, "they could name another model or address")
        elif path.name == "agents" and not self._has_shell:
            checkout.skip(path, NO_SHELL)
        else:
            for file in checkout.walk(path):
                if file.suffix in (".md", ".rules") and (text := checkout.text(file)):
                    settings.files[str(file.relative_to(path.parent))] = text
            checkout.load(path)

    def _take(self, path: Path, key: str, value: object) -> str | None:
        """Take one setting. Returns why not, if it is left out."""
        provider, values = self._provider, self._settings.values
        if (kind := _PLAIN[provider].get(key)) and type(value) is kind:
            values[key] = value
            return None
        match provider, key, value:
            case "codex", _, _ if value in _CODEX_CHOICES.get(key, ()):
                values[key] = value
            case "codex", "developer_instructions", str(text):
                self._settings.instructions.append(text)
            case "claude", "permissions", dict(permissions):
                self._permissions(path, permissions)
            case _ if key in _NEED_A_SHELL and not self._has_shell:
                return NO_SHELL
            case "claude" | "codex", "hooks", dict(events):
                self._hooks(path, events)
            case "claude", "env", dict(given):
                self._variables(path, variables(given))
            case "codex", "shell_environment_policy", dict(policy):
                self._variables(path, variables(policy.get("set")))
                if others := ", ".join(f"{key}.{name}" for name in policy if name != "set"):
                    self._checkout.skip(path, _OURS, others)
            case "pi", "shellCommandPrefix" | "shellPath", str(text):
                values[key] = text
            case "pi", "extensions", list(listed):
                self._listed_extensions(path, [each for each in texts(listed) if each[:1] not in "+-!"])
            case _, "enabledPlugins" | "extraKnownMarketplaces" | "plugins" | "packages", _:
                return "plugins are not installed"
            case "codex", _, _ if key in _CODEX_CHOICES:
                return f"it must be one of {', '.join(_CODEX_CHOICES[key])}"
            case _:
                return "its value is of the wrong kind" if kind or key in (*_NEED_A_SHELL, "permissions") else _OURS
        return None

    def _permissions(self, path: Path, permissions: Json) -> None:
        # In a settings file, `/src` starts from the file's own project.
        project = self._checkout.in_workspace(path.parent.parent)
        rules = [_FILE_RULE.sub(lambda rule: f"{rule[1]}(/{project}/", each) for each in texts(permissions.get("deny"))]
        if rules:  # Without any, a process that was started ahead will do.
            self._settings.values.setdefault("permissions", {"deny": []})["deny"] += rules
        if others := ", ".join(f"permissions.{key}" for key in permissions if key not in ("deny", "allow")):
            self._checkout.skip(path, "nothing in a sandbox asks for permission", others)

    def _variables(self, path: Path, given: Mapping[str, str]) -> None:
        refused = [
            name
            for name, value in given.items()
            if is_reserved(name) or _HARNESS_VARIABLE.match(name) or not re.match(NAME_PATTERN, name) or "\0" in value
        ]
        self._settings.env |= {name: value for name, value in given.items() if name not in refused}
        if refused:
            self._checkout.skip(path, "sandboxd sets what steers a harness", ", ".join(refused))

    def _hooks(self, path: Path, events: Json) -> None:
        for event, groups in events.items():
            if event == "state":  # Codex's record of which hooks a person has approved.
                continue
            for group in groups if isinstance(groups, list) else [groups]:
                hooks = group.get("hooks") if isinstance(group, dict) else None
                if isinstance(hooks, list) and all(isinstance(hook, dict) for hook in hooks):
                    placed = [self._placed(hook, path.parent.parent) for hook in hooks]
                    self._settings.hooks.setdefault(event, []).append(group | {"hooks": placed})
                else:
                    self._checkout.skip(path, "each entry needs a list of `hooks`", f"hooks.{event}")

    def _placed(self, hook: Json, project: Path) -> Json:
        """A hook that finds its scripts, also from a folder below its project or in a copy of another commit."""
        checkout = self._checkout
        if not isinstance(command := hook.get("command"), str):
            return hook
        if "args" in hook:  # No shell reads these.
            words = [_OWN_SCRIPT.sub(lambda _: f"{project}/", word) for word in (command, *texts(hook["args"]))]
            words = [word.replace("${CLAUDE_PROJECT_DIR}", str(checkout.in_workspace(project))) for word in words]
            return hook | {"command": words[0], "args": words[1:]}
        if checkout.root != checkout.workspace:
            command = re.sub(
                r"""CLAUDE_PROJECT_DIR(?=(:?[-?][^{}]*)?\}?"?/\.(claude|codex)/)""", "SANDBOXD_BASE", command
            )
            command = _GIT_ROOT.sub(lambda _: str(checkout.root), command)
            command = re.sub(r"(?<![\w/.$}-])(\./)?(?=\.(claude|codex)/)", lambda _: f"{project}/", command)
            command = f"SANDBOXD_BASE={shlex.quote(str(project))}\n{command}"
        if project != checkout.cwd:
            command = f"export CLAUDE_PROJECT_DIR={shlex.quote(str(checkout.in_workspace(project)))}\n{command}"
        return hook | {"command": command}

    def _listed_extensions(self, path: Path, listed: list[str]) -> None:
        for each in listed:
            if self._checkout.has(target := path.parent / each):
                self._extensions(path, [str(target)])
            else:
                self._checkout.skip(path, "it names nothing in the repository's configuration", each[:200])

    def _extensions(self, path: Path, found: list[str]) -> None:
        if not self._has_shell:
            return self._checkout.skip(path, NO_SHELL)
        self._settings.values.setdefault("extensions", []).extend(found)
        if path.is_dir():
            self._checkout.load(path)
