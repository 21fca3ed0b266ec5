"""Hand a harness its unread notices. The hooks that `sandboxd connect` sets up call this.

It reads the hook's JSON on standard input, and is silent when there is no news or no server. Before a
call of a sandboxd tool, it adds which conversation is calling.

Example:
  sandboxd hook
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from sandboxd.cli import own_thread
from sandboxd.cli.output import terminal
from sandboxd.client import Client, conversations
from sandboxd.client.delegator import Delegator
from sandboxd.errors import Problem


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--conversation", metavar="ID", help="the harness's id for it, if the JSON has none")


def run(args: Namespace) -> None:
    if own_thread():
        return  # A thread that sandboxd runs gets its notices as messages.
    # A failing hook would interrupt the person's work, and unread notices keep.
    with suppress(Problem, ValueError):
        event = {} if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read() or "{}")
        conversation = args.conversation or conversations.of_hook(event)
        if event.get("hook_event_name") == "PreToolUse":
            named = {**event.get("tool_input", {}), conversations.ARGUMENT: conversation}
            terminal.print_json({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": named}})
            return
        folder = os.environ.get("CLAUDE_PROJECT_DIR") or event.get("cwd") or os.getcwd()
        me = Delegator(Client(retry_seconds=0, one_shot=True), folder, conversation=conversation)
        with me.unread() as notices:
            if notices:
                terminal.print_json(_reply(event.get("hook_event_name"), "\n\n".join(notices)))


def _reply(event: str | None, text: str) -> dict[str, object]:
    if event == "Stop":
        return {"decision": "block", "reason": text}
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}
