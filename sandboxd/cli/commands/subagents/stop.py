"""Emergency stop: end everything that a tree runs.

For a person, on a root. It goes on past failures, then reports the work that it discarded, the results
that were never delivered (they stay readable) and anything that it could not stop.

Example:
  sandboxd subagents stop 7f3a --yes
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, exits, inputs, terminal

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
        lines += (f"  {_entry(entry)}" for entry in report[name])
    terminal.show(args, report, "\n".join(lines))
    return exits.FAILED if report["failed"] else exits.OK


def _entry(entry: object) -> str:
    values = entry.values() if isinstance(entry, dict) else [entry]
    return "  ".join(terminal.line(value, 200) for value in values if value is not None)
