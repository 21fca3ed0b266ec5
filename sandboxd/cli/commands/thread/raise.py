"""Raise a thread's budget or time limit, and let it go on.

Only a person may. With no option, the tree's default allowance of spend and turns starts again.

Example:
  sandboxd thread raise 7f3a --budget 80
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal, transcript


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument(
        "--budget", type=inputs.dollars, metavar="USD", help="the new budget, for it and its descendants"
    )
    parser.add_argument("--timeout", type=inputs.seconds, metavar="TIME", help="the time that it has from now")


def run(args: Namespace) -> None:
    thread = connect().post("/threads/{}/limits", args.id, budget_usd=args.budget, timeout=args.timeout)
    terminal.show(args, thread, transcript.heading(thread))
