"""Let a user work in a project.

Example:
  sandboxd project member add shop ada
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("user", metavar="USER", help="the user's name")


def run(args: Namespace) -> None:
    connect().request("PUT", "/projects/{}/members/{}", args.project, args.user)
    terminal.show(args, {"user": args.user, "member": True}, f"{args.user} is a member of {args.project}.")
