"""Stop a thread and its descendants.

Their files and conversations stay, and a new message starts a thread again.

Example:
  sandboxd thread stop 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.thread import _ending


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> int:
    return _ending.report(args, connect().thread(args.id).stop())
