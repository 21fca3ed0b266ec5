"""Remove your pool, so that the administrator's applies again, or none.

Example:
  sandboxd pool reset
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli.options import settings


def arguments(parser: ArgumentParser) -> None:
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    settings.show_list(args, settings.settle(args, "pool", None, reset=True))
