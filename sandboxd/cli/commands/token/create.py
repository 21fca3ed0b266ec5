"""Make a token. It is printed this once, and the server keeps only its hash.

Example:
  sandboxd token create --user ada --days 30 --label laptop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--user", metavar="NAME", help="whose it is (default: yours)")
    parser.add_argument("--days", type=float, metavar="N", help="how long it lasts (default: 90)")
    parser.add_argument("--label", metavar="TEXT", help="what it is for")


def run(args: Namespace) -> None:
    made = connect().post("/tokens", user=args.user, days=args.days, label=args.label)
    terminal.show(args, made, made["token"])
    if not args.json:
        terminal.note(f"Token {made['id']} of {made['user']} lasts until {made['expires_at'][:19]}Z.")
