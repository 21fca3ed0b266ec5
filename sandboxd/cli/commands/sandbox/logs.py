"""Print what a service, or the project's start command, has written since the sandbox woke.

Example:
  sandboxd sandbox logs 52be db
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    _access.add_optional_id(parser)
    parser.add_argument("service", metavar="SERVICE", help="its name, or `start` for the start command")
    parser.add_argument("--lines", type=int, default=200, metavar="N", help="how many of the last lines (default: 200)")


def run(args: Namespace) -> None:
    text = _access.named_or_own(connect(), args.id).logs(args.service, lines=args.lines)
    terminal.show(args, {"text": text}, text.removesuffix("\n"))
