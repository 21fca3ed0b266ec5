"""Show or set where `thread open` and the console put a child: in a tab, or beside its lead.

Example:
  sandboxd subagents placement split
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli.options import settings
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("value", nargs="?", choices=("tab", "split", "reset"), help="leave it out to see the value")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    setting = settings.settle(args, "placement", args.value, reset=args.value == "reset")
    terminal.show(args, setting, f"{setting['value']} (scope: {setting['scope']})")
