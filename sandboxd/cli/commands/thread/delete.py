"""Delete an archived tree for good, with its logs and saved work.

This frees its storage. Get any work that you want first, with `thread pull`.

Example:
  sandboxd thread delete 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an archived root's id, or the start of one")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id)
    thread.delete()
    terminal.show(args, {"id": thread.id}, f"Deleted {thread.id}")
