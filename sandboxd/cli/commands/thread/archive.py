"""Archive a thread and its descendants.

A sandbox goes with its last thread, once its work is saved. `thread pull` still gives that work back.

Example:
  sandboxd thread archive 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal, transcript


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id).archive()
    terminal.show(args, thread.raw, transcript.heading(thread.raw))
