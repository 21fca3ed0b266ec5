"""Tells the conversations of a person's own harnesses apart, so that each has its own external root.

A conversation's MCP calls, hooks and shell commands must all come to the same id, which is the harness's own and so
outlasts a resume. A built-in subagent is a conversation of its own.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

ARGUMENT = "sandboxd_conversation"
"""What the hooks of Claude Code and Pi add to an MCP call. An MCP server's own environment would not do: Pi names no
session there, and Claude Code's is wrong after `--continue`, `/resume` or `/clear`."""
CLAUDE_VARIABLE = "CLAUDE_CODE_SESSION_ID"
_VARIABLES = ("CODEX_THREAD_ID", "PI_SESSION_ID", CLAUDE_VARIABLE)


def of_shell() -> str | None:
    """The conversation whose shell tool runs this process, if any."""
    return _first(*map(os.environ.get, _VARIABLES))


def of_hook(event: Mapping[str, Any]) -> str | None:
    return _first(event.get("agent_id"), event.get("session_id"))


def of_tool_call(params: Mapping[str, Any]) -> str | None:
    """The conversation that makes an MCP `tools/call`, from its parameters. Codex names its thread there by itself."""
    codex = (params.get("_meta") or {}).get("x-codex-turn-metadata")
    return _first((params.get("arguments") or {}).get(ARGUMENT), isinstance(codex, dict) and codex.get("thread_id"))


def root_key(conversation: str | None) -> str | None:
    return conversation and f"conversation:{conversation}"


def _first(*candidates: object) -> str | None:
    return next((id for id in candidates if isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()), None)
