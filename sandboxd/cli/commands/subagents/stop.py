"""Emergency stop: end everything that a tree runs.

For a person, on a root. It goes on past failures, then reports the work that it discarded, the results
that were never delivered (they stay readable) and anything that it could not stop.

Example:
  sandboxd subagents stop 7f3a --yes
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, exits
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal

_SECTIONS = {
    "stopped": "Stopped",
    "discarded": "Active work discarded",
    "undelivered": "Results not delivered (read them with `sandboxd thread output ID`)",
    "failed": "Could not stop",
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ROOT_ID", help="the root's id, or the start of it")
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def run(args: Namespace) -> int:
    client = connect()
    root = client.thread(args.id)
    inputs.confirm(f"Stop {root.id} ({terminal.line(root.title, 60)}) and all its descendants?", yes=args.yes)
    report = client.post("/threads/{}/emergency-stop", root.id)
    lines = []
    for name, heading in _SECTIONS.items():
        lines.append(f"{heading}: {len(report[name])}")
        entries = report[name] if name != "failed" else [f"{one['thread_id']}: {one['detail']}" for one in report[name]]
        lines += (f"  {terminal.line(entry)}" for entry in entries)
    terminal.show(args, report, "\n".join(lines))
    return exits.FAILED if report["failed"] else exits.OK
