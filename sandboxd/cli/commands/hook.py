"""Hand a harness its unread notices. The hooks that `sandboxd connect` sets up call this.

It reads the hook's JSON on standard input, and is silent when there is no news or no server.

Example:
  sandboxd hook
"""

import json
import os
import sys
from argparse import Namespace
from contextlib import suppress

from sandboxd.cli import own_thread, terminal
from sandboxd.client import Client
from sandboxd.client.delegator import Delegator
from sandboxd.errors import Problem


def run(args: Namespace) -> None:
    if own_thread():
        return  # A thread that sandboxd runs gets its notices as messages.
    # A failing hook would interrupt the person's work, and unread notices keep.
    with suppress(Problem, ValueError):
        event = {} if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read() or "{}")
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or event.get("cwd") or os.getcwd()
        with Delegator(Client(retry_seconds=0, one_shot=True), folder).unread() as notices:
            if notices:
                terminal.print_json(_reply(event.get("hook_event_name"), "\n\n".join(notices)))


def _reply(event: str | None, text: str) -> dict[str, object]:
    if event == "Stop":
        return {"decision": "block", "reason": text}
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}
