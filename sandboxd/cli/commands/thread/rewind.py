"""Take a thread's files and conversation back to the end of a turn.

Commits, branches and shell edits go back too; ignored files stay. It is refused while a thread works in that folder,
and asks before it undoes anyone else's edits. Later turns keep their checkpoints, and --undo takes a rewind back.

Example:
  sandboxd thread rewind 7f3a --turn 2
  sandboxd thread rewind 7f3a --undo
"""

import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.errors import Problem


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--turn", type=int, metavar="N", help="go back to the end of this turn; 0 is the start")
    target.add_argument("--undo", action="store_true", help="go back to just before the last rewind")
    parser.add_argument("--yes", action="store_true", help="also undo the edits of others")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id)
    try:
        done = thread.rewind(args.turn, undo=args.undo, yes=args.yes)
    except Problem as problem:
        if problem.code != "undoes_others" or not sys.stdin.isatty():
            raise
        inputs.confirm(f"T{problem.message[1:].partition(';')[0]}. Go ahead?", yes=False)
        done = thread.rewind(args.turn, undo=args.undo, yes=True)
    place = "where it was before its last rewind" if args.undo else f"the end of turn {args.turn}"
    terminal.show(args, done.raw, f"{thread.id} is back at {place}.")
    if done.undone and not args.json:
        terminal.note(f"This also undid edits of {', '.join(done.undone)}.")
