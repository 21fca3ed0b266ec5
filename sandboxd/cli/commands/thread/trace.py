"""Draw where the time and money went, for a thread and its descendants.

Each row is a span, running ones included. Its cost counts everything under it.

Example:
  sandboxd thread trace 7f3a
"""

import shutil
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.cli.output.waterfall import waterfall_lines


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--limit", type=int, help="the most model and tool calls to show, the latest (default: 2000)")


def run(args: Namespace) -> None:
    trace = connect().get("/threads/{}/trace", args.id, limit=args.limit)
    if args.json:
        terminal.print_json(trace)
    else:
        print("\n".join(waterfall_lines(trace, shutil.get_terminal_size((120, 24)).columns)))
