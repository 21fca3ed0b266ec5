"""Revoke a token, and end its open streams and console sessions.

Example:
  sandboxd token revoke tk-3c1f
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an id from `sandboxd token list`, or its start")


def run(args: Namespace) -> None:
    if args.id.startswith("sbx_"):  # In a URL it would reach the logs of proxies.
        raise Invalid("usage", "that is the token itself; give its id from `sandboxd token list`")
    token = connect().request("DELETE", "/tokens/{}", args.id)
    terminal.show(args, token, f"Revoked {token['id']} of {token['user']}.")
