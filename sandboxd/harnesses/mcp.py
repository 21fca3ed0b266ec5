"""A thread's MCP servers, written as each harness takes them."""

import re
from collections.abc import Iterable, Mapping

from sandboxd.harnesses.channel import Json
from sandboxd.rules.link_messages import McpServer

START_SECONDS = 30
CALL_SECONDS = 3600
"""The gateway ends a slow call by itself, and a person can interrupt any other."""

Servers = Mapping[str, McpServer]


def with_gateway(servers: Servers, gateway_url: str, token: str) -> dict[str, McpServer]:
    """Complete the servers whose `url` is a path on the gateway."""
    login = {"Authorization": f"Bearer {token}"}
    return {
        name: server | {"url": gateway_url + server["url"], "headers": server.get("headers", {}) | login}
        if server.get("url", "").startswith("/")
        else server
        for name, server in servers.items()
    }


def _address(server: McpServer) -> Json:
    if "url" in server:
        return {"url": server["url"], "headers": server.get("headers", {})}
    return {"command": server["command"], "args": server.get("args", []), "env": server.get("env", {})}


def for_claude(servers: Servers) -> Json:
    """The `servers` of Claude Code's `mcp_set_servers`."""
    return {
        name: _address(server) | {"type": "sse" if server.get("sse") else "http" if "url" in server else "stdio"}
        for name, server in servers.items()
    }


def claude_deny_rules(name: str, server: McpServer, offered: Iterable[str]) -> list[str]:
    """The rules that withhold a server's tools from Claude Code, which has no list of the allowed ones."""

    def spelt(word: str) -> str:
        return re.sub(r"[^\w-]", "_", word, flags=re.ASCII)

    withheld = {*map(spelt, server.get("withheld", []))}
    if "tools" in server:
        withheld |= {*map(spelt, offered)} - {*map(spelt, server["tools"])}
    return [f"mcp__{name}__{tool}" for tool in sorted(withheld)]


def for_codex(servers: Servers, env: Mapping[str, str]) -> Json:
    """Codex's `mcp_servers`. It gives a server only the variables that are listed, so all of `env` is."""
    entries: Json = {}
    for name, server in servers.items():
        entry: Json = _address(server) | {"startup_timeout_sec": START_SECONDS, "tool_timeout_sec": CALL_SECONDS}
        if "url" in server:
            entry["http_headers"] = entry.pop("headers")
        else:
            entry["env"] = {**env, **entry["env"]}
        if "tools" in server:
            entry["enabled_tools"] = server["tools"]
        entries[name] = entry | {"disabled_tools": server.get("withheld", [])}
    return entries


def for_pi(servers: Servers) -> Json:
    """Pi's mcp.json."""
    entries: Json = {}
    for name, server in servers.items():
        entry = _address(server)
        values = "headers" if "url" in server else "env"
        # Pi would expand `$NAME`, and run a value that starts with `!`.
        entry[values] = {key: re.sub(r"\$|^!", r"$\g<0>", value) for key, value in entry[values].items()}
        shown = dict.fromkeys(server.get("tools", []), "direct") | dict.fromkeys(server.get("withheld", []), "hidden")
        exposure = "hidden" if "tools" in server else "direct"
        entries[name] = entry | {"exposure": exposure, "toolExposure": shown, "timeout": CALL_SECONDS}
    return {"mcpServers": entries, "autoEnableCodemode": False}


def for_acp(servers: Servers) -> list[Json]:
    """The `mcpServers` of an ACP session."""

    def pairs(values: Mapping[str, str]) -> list[Json]:
        return [{"name": name, "value": value} for name, value in values.items()]

    return [
        {"type": "http", "name": name, "url": server["url"], "headers": pairs(server.get("headers", {}))}
        if "url" in server
        else _address(server) | {"name": name, "env": pairs(server.get("env", {}))}
        for name, server in servers.items()
    ]
