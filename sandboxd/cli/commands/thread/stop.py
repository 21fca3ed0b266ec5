"""Stop a thread and its descendants.

Their files and conversations stay, and a new message starts a thread again.

Example:
  sandboxd thread stop 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal, transcript


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id).stop()
    terminal.show(args, thread.raw, transcript.heading(thread.raw))
