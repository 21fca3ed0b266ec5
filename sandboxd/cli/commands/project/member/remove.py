"""Take a user out of a project, and stop their threads in it.

Example:
  sandboxd project member remove shop ada
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("user", metavar="USER", help="the user's name")


def run(args: Namespace) -> None:
    connect().request("DELETE", "/projects/{}/members/{}", args.project, args.user)
    terminal.show(args, {"user": args.user, "member": False}, f"{args.user} has left {args.project}.")
