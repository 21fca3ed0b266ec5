"""Lift a pause. Agents whose turns it ended go on.

Example:
  sandboxd resume --user ada
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import scopes
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    scopes.add_options(parser, everyone=True)


def run(args: Namespace) -> None:
    client = connect()
    quota = client.post("/resume", **scopes.given(args))
    terminal.show(args, quota, f"Resumed {scopes.name(quota)}.")
    if left := [scopes.name(other) for other in client.get("/quotas")["items"] if other["paused_at"]]:
        terminal.note(f"Still paused: {', '.join(left)}.")
