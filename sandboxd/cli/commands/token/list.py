"""List your tokens, or as an administrator everyone's.

Example:
  sandboxd token list --user ada
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--user", metavar="NAME", help="only this user's")


def run(args: Namespace) -> None:
    tokens = list(connect().pages("/tokens", user=args.user))
    if args.json:
        return terminal.print_json(tokens)
    rows = (
        (one["id"], one["user"], one["expires_at"][:19] + "Z", one.get("made_by") or "", one["label"]) for one in tokens
    )
    terminal.table(("ID", "USER", "EXPIRES", "MADE BY", "LABEL"), rows)
