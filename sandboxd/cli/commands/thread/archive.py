"""Archive a thread and its descendants.

A sandbox goes with its last thread, once its work is saved. `thread pull` still gives that work back.

Example:
  sandboxd thread archive 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.thread import _ending


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> int:
    return _ending.report(args, connect().thread(args.id).archive())
