"""Serve the delegation tools over MCP, on standard input and output.

Each conversation's children hang under an external root of its own. `sandboxd connect` sets it up.

Example:
  sandboxd mcp
"""

import os
from argparse import ArgumentParser, Namespace


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--root", metavar="NAME", help="use the external root of this name for every conversation")


def run(args: Namespace) -> None:
    from sandboxd.api.mcp import tools
    from sandboxd.cli import own_thread
    from sandboxd.client import Client, conversations
    from sandboxd.client.delegator import Delegator

    client, folder, this_process = Client(), os.getcwd(), os.urandom(16).hex()

    def current(context: tools.Ctx) -> Delegator:
        nonlocal client
        # A harness may outlive a server's first start, a change of its port or a login.
        if (found := Client()).url != client.url or found.token != client.token:
            client = found
        # Any other client may only have inherited the variable, from a Claude Code that started it.
        caller = context.session.client_params
        is_claude = caller is not None and caller.client_info.name == "claude-code"
        at_start = os.environ.get(conversations.CLAUDE_VARIABLE) if is_claude else None
        conversation = tools.conversation_of(context) or at_start or this_process
        return Delegator(client, folder, own_thread(), key=args.root, conversation=conversation)

    tools.build(current).run("stdio")
