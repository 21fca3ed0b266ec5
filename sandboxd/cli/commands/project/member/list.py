"""List a project's members.

Example:
  sandboxd project member list shop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")


def run(args: Namespace) -> None:
    members = connect().get("/projects/{}/members", args.project)["items"]
    if args.json:
        return terminal.print_json(members)
    terminal.table(("USER", "FROM"), ((one["user"], "a group" if one["by_group"] else "added") for one in members))
