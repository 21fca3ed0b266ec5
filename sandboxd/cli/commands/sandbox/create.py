"""Create a sandbox, and print its id once it is ready for commands.

Example:
  sandboxd sandbox create --project shop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.checkouts import checkout
from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--project", help="check this project out and set it up (default: an empty workspace)")
    parser.add_argument("--ref", help="the branch, tag or commit to start from")
    parser.add_argument("--trust", action="store_true", help="vouch for an agent's or an outsider's code at that ref")


def run(args: Namespace) -> None:
    sandbox = connect().create_sandbox(
        args.project, ref=args.ref, git=checkout.identity(".") or None, trust=args.trust or None
    )
    terminal.show(args, sandbox.raw, sandbox.id)
