"""List the names of a project's secrets.

Example:
  sandboxd project secret list shop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")


def run(args: Namespace) -> None:
    secrets = connect().get("/projects/{}/secrets", args.project)["items"]
    if args.json:
        return terminal.print_json(secrets)
    rows = ((one["name"], one["updated_at"][:19] + "Z", "set-up" if one["setup_only"] else "all") for one in secrets)
    terminal.table(("NAME", "SET", "FOR"), rows)
