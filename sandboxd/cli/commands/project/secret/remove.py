"""Remove a secret. Processes that already run keep it.

Example:
  sandboxd project secret remove shop NPM_TOKEN
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("name", metavar="NAME", help="the variable")


def run(args: Namespace) -> None:
    connect().request("DELETE", "/projects/{}/secrets/{}", args.project, args.name)
    terminal.show(args, {"name": args.name, "removed": True}, f"Removed {args.name} from {args.project}.")
