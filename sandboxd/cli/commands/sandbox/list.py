"""List the sandboxes.

Example:
  sandboxd sandbox list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    sandboxes = [sandbox.raw for sandbox in connect().sandboxes()]
    if args.json:
        terminal.print_json(sandboxes)
    elif sandboxes:
        rows = ([one.get(name) for name in ("id", "state", "kind", "project", "created_at")] for one in sandboxes)
        terminal.table(("ID", "STATUS", "KIND", "PROJECT", "CREATED"), rows)
    else:
        terminal.note("No sandboxes.")
