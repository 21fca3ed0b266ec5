"""List the names of a project's secrets.

Example:
  sandboxd project secret list shop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")


def run(args: Namespace) -> None:
    secrets = connect().get("/projects/{}/secrets", args.project)["items"]
    if args.json:
        return terminal.print_json(secrets)
    terminal.table(("NAME", "SET"), ((one["name"], one["updated_at"][:19] + "Z") for one in secrets))
