"""Refuse new threads, sandboxes and model calls, and cut the calls in flight.

It lasts until `sandboxd resume`, also across a restart. Commands that already run in sandboxes go on.

Example:
  sandboxd pause --user ada
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import scopes
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    scopes.add_options(parser, everyone=True)


def run(args: Namespace) -> None:
    quota = connect().post("/pause", **scopes.given(args))
    terminal.show(args, quota, f"Paused {scopes.name(quota)}.")
