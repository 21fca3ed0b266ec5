"""Delete the file that defines or overrides an agent.

Example:
  sandboxd subagents remove dba --yes
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs, settings
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the agent")
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    inputs.confirm(f"Delete the file of the agent {args.name}?", yes=args.yes)
    connect().request("DELETE", "/agents/{}", args.name, query={"scope": args.scope})
    terminal.show(args, {"name": args.name}, f"Removed {args.name}.")
