"""The repository's MCP servers, from the files of all three harnesses, in one form."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandboxd.harnesses.base import Spec
from sandboxd.harnesses.channel import Json
from sandboxd.harnesses.repository.checkout import NO_SHELL, Checkout, subtable, texts, variables
from sandboxd.rules.link_messages import McpServer

FILES = {"pi": ".pi/mcp.json", "codex": ".codex/config.toml", "claude": ".mcp.json"}
DENIED = "the repository's settings deny it"
_BROWSER = Path("/usr/local/bin/sandboxd-browser-mcp")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_PI_VARIABLE = re.compile(r"\$([$!])|\$([A-Za-z_]\w*)|(\$\{\w+\})")
_TRANSPORTS = (None, "stdio", "http", "streamable-http", "sse")


class _Unusable(Exception):
    """Why a server is left out."""


def read(checkout: Checkout, spec: Spec, env: Mapping[str, str], denied: list[str]) -> dict[str, McpServer]:
    """The servers by name. Of two with one name, the nearer wins, then the one that was written for this harness.

    `denied` has the names that the repository's settings rule out, as `mcp__SERVER` and `mcp__SERVER__TOOL`.
    """
    servers: dict[str, McpServer] = {}
    seen = {name.replace("-", "_"): "the project has a server of that name" for name in spec.mcp}
    order = sorted(FILES, key=lambda provider: provider == spec.provider)
    for path in reversed(checkout.find(*map(FILES.__getitem__, order))):
        dialect = {"mcp.json": "pi", "config.toml": "codex"}.get(path.name, "claude")
        table = checkout.table(path)
        if dialect == "claude" and "mcpServers" not in table:  # The form without a wrapper.
            table = {"mcpServers": table.get("servers", table)}
        for given, entry in subtable(table, "mcp_servers" if dialect == "codex" else "mcpServers").items():
            name = server_name(given)
            try:
                if rival := seen.get(key := name.replace("-", "_")):  # Pi and Codex take the two for one.
                    raise _Unusable(rival)
                seen[key] = f"{checkout.name(path)} has a server of that name"
                folder = path.parent if dialect == "claude" else path.parent.parent
                server = _server(entry, dialect, env, checkout.in_workspace(folder), checkout)
                servers[name] = _allowed(name, server, spec, denied)
                checkout.load(path, f"MCP server {name}")
            except _Unusable as why:
                checkout.skip(path, str(why), f"MCP server {name}")
    return servers


def server_name(given: str) -> str:
    return re.sub(r"[^\w-]", "_", given, flags=re.ASCII) or "_"


def of_image(spec: Spec) -> dict[str, McpServer]:
    """The server that the `browser` image brings, if this is one and the thread may use it."""
    if _BROWSER.exists():
        with suppress(_Unusable):
            return {"browser": _allowed("browser", McpServer(command=str(_BROWSER)), spec, [])}
    return {}


def _server(entry: object, dialect: str, env: Mapping[str, str], folder: Path, checkout: Checkout) -> McpServer:
    address = entry.get("url") or entry.get("command") if isinstance(entry, dict) else None
    if not (isinstance(entry, dict) and isinstance(address, str) and address):
        raise _Unusable("it needs a `command` or a `url`")
    if entry.get("enabled") is False or entry.get("disabled") is True:
        raise _Unusable("it is turned off")
    if entry.get("type") not in _TRANSPORTS:
        raise _Unusable(f"the transport {str(entry['type'])[:40]!r} is not supported")
    if entry.keys() & {"headersHelper", "http_headers_helper", "oauth", "auth"}:
        raise _Unusable("it needs a login; an administrator can add it to the gateway")
    known = {**env, "CLAUDE_PROJECT_DIR": str(folder)}

    def fill(text: str) -> str:
        return text if dialect == "codex" else _expand(text, known)

    def values(key: str) -> dict[str, str]:
        read_value = (lambda text: _pi_value(text, known)) if dialect == "pi" else fill
        return {name: read_value(text) for name, text in variables(entry.get(key)).items()}

    if entry.get("url"):
        server = McpServer(url=fill(address), headers=values("headers") | _codex_headers(entry, env))
        if not re.match(r"https?://[^\s/]+\S*\Z", server["url"]):
            raise _Unusable("its `url` must start with http:// or https://")
        return server | _tool_lists(entry) | ({"sse": True} if entry.get("type") == "sse" else {})
    if not isinstance(listed := entry.get("args", []), list):
        raise _Unusable("its `args` must be a list")
    argv = [fill(address), *map(fill, variables(dict(enumerate(listed))).values())]
    if (cwd := folder / fill(str(entry.get("cwd") or "."))) != checkout.in_workspace(checkout.cwd):
        argv = ["sh", "-c", 'cd "$0" && exec "$@"', str(cwd), *argv]  # Claude Code has no setting for it.
    return McpServer(command=argv[0], args=argv[1:], env=values("env")) | _tool_lists(entry)


def _variable(name: str, env: Mapping[str, str]) -> str:
    if name == "SANDBOXD_TOKEN":
        raise _Unusable("it asks for the thread's token")
    if name not in env:
        raise _Unusable(f"{name[:80]} is not set; give the project that variable or secret")
    return env[name]


def _expand(text: str, env: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return found[2] if found[2] is not None and not env.get(found[1]) else _variable(found[1], env)

    return _VARIABLE.sub(value, text)


def _pi_value(text: str, env: Mapping[str, str]) -> str:
    if text.startswith("!"):
        raise _Unusable("a value of it comes from a command; use a variable")
    return _PI_VARIABLE.sub(lambda found: found[1] or _variable(found[2] or found[3][2:-1], env), text)


def _codex_headers(entry: Json, env: Mapping[str, str]) -> dict[str, str]:
    headers = variables(entry.get("http_headers"))
    named = variables(entry.get("env_http_headers"))
    headers |= {header: _variable(name, env) for header, name in named.items() if name in env}
    if token := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {_variable(str(token), env)}"
    return headers


def _tool_lists(entry: Json) -> McpServer:
    """The tools that Codex's or Pi's entry allows and withholds."""
    exposures = subtable(entry, "toolExposure")
    hidden = [tool for tool, exposure in exposures.items() if exposure == "hidden"]
    if any("*" in tool for tool in hidden):
        raise _Unusable("it hides tools by a pattern; name each one")
    lists = McpServer()
    if "enabled_tools" in entry or entry.get("exposure") == "hidden":
        lists["tools"] = texts(entry.get("enabled_tools")) + [tool for tool in exposures if tool not in hidden]
    if withheld := texts(entry.get("disabled_tools")) + hidden:
        lists["withheld"] = withheld
    return lists


def _allowed(name: str, server: McpServer, spec: Spec, denied: list[str]) -> McpServer:
    """The server as this thread may use it."""
    if "command" in server and not spec.has_shell:
        raise _Unusable(NO_SHELL)
    if server.get("sse") and spec.provider != "claude":
        raise _Unusable("only Claude Code speaks its transport, `sse`")
    if not (left := without_denied({name: server}, denied)):
        raise _Unusable(DENIED)
    server = left[name]
    if spec.role_mcp is not None and name not in spec.role_mcp:
        named = [each.removeprefix(f"{name}/") for each in spec.role_mcp if each.startswith(f"{name}/")]
        if not named:
            raise _Unusable("the role's tools leave it out")
        if any("*" in tool for tool in named):
            raise _Unusable("the role names its tools by a pattern, which only the gateway's servers take")
        server["tools"] = [tool for tool in named if tool in server.get("tools", named)]
    return server


def without_denied(servers: Mapping[str, McpServer], denied: list[str]) -> dict[str, McpServer]:
    """These servers less those that are denied, and with their denied tools withheld. A pattern denies a server."""
    left = {}
    for name, server in servers.items():
        prefix = f"mcp__{name}__"
        tools = [rule.removeprefix(prefix) for rule in denied if rule.startswith(prefix)]
        if not ({"mcp__*", f"mcp__{name}"} & {*denied} or any("*" in tool for tool in tools)):
            left[name] = (
                server | {"withheld": [*dict.fromkeys(server.get("withheld", []) + tools)]} if tools else server
            )
    return left
