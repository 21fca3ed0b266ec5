"""Replace the pool.

Example:
  sandboxd pool set claude:sonnet,codex
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli.options import settings
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("entries", nargs="+", metavar="ENTRY,ENTRY", help="PROVIDER:MODEL entries, first choice first")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    entries = [entry.strip() for word in args.entries for entry in word.split(",") if entry.strip()]
    if not entries:
        raise Invalid("usage", "name at least one entry; `sandboxd pool reset` removes the pool")
    settings.show_list(args, settings.settle(args, "pool", entries))
