"""Send a thread a message.

It answers the thread's open question, steers its running turn, or starts its next turn.

Example:
  sandboxd thread tell 7f3a "Leave the migrations alone"
  sandboxd thread tell 7f3a "The header is cut off" --attach page.png --now
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal

FREE_TEXT = True


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    inputs.add_text(parser, "message")
    inputs.add_attach(parser)
    parser.add_argument("--now", action="store_true", help="interrupt a running tool, so that it is read at once")


def run(args: Namespace) -> None:
    text = inputs.required_text(args, "message")
    thread = connect().thread(args.id)
    terminal.show(args, thread.tell(text, attach=args.attach, now=args.now), f"Sent to {thread.id}.")
