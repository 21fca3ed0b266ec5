"""Serve the delegation tools over MCP, on standard input and output.

Children belong to the external root of the checkout that this starts in. `sandboxd connect` sets it up.

Example:
  sandboxd mcp
"""

import os
from argparse import Namespace


def run(args: Namespace) -> None:
    from sandboxd.api.mcp import tools
    from sandboxd.cli import own_thread
    from sandboxd.client import Client
    from sandboxd.client.delegator import Delegator

    me = Delegator(Client(), os.getcwd(), own_thread())

    def current(_: object) -> Delegator:
        # A harness may outlive a server's first start, a change of its port or a login.
        if (found := Client()).url != me.client.url or found.token != me.client.token:
            me.client = found
        return me

    tools.build(current).run("stdio")
