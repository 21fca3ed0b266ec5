"""Print the text of a thread's latest turn.

Text that is not a finished report is marked as such on standard error.

Example:
  sandboxd thread output 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> None:
    output = connect().get("/threads/{}/output", args.id)
    if not output["complete"] and not args.json:
        status = "waiting for more work to end" if output["status"] == "completed" else output["status"]
        cause = "".join(f": {output[name]}" for name in ("reason", "detail") if output.get(name))
        terminal.note(f"Partial text, not a finished report. The thread is {status}{cause}")
    terminal.show(args, output, output["text"])
