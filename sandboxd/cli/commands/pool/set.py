"""Replace the pool.

Example:
  sandboxd pool set claude:sonnet,codex
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import settings


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("entries", nargs="+", metavar="ENTRY,ENTRY", help="PROVIDER:MODEL entries, first choice first")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    settings.show_list(args, settings.settle(args, "pool", settings.split(args.entries)))
