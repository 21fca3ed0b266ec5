"""Start a new thread in a sandbox of its own, with a thread's files and conversation, and print its id.

It also works on an archived thread. Another harness is told the conversation as text. A thread's fork is its child.

Example:
  sandboxd thread fork 7f3a --turn 2 --prompt "Try it without the cache"
  sandboxd thread fork 7f3a --provider codex
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--turn", type=int, metavar="N", help="start from the end of this turn (default: from now)")
    parser.add_argument("--prompt", metavar="TEXT", help="its first message, or - for standard input")
    parser.add_argument("--provider", help="the harness (default: the thread's)")
    parser.add_argument("--model", help="a name from `sandboxd provider models`")
    parser.add_argument("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    parser.add_argument("--title", help="a short name for lists and notices")
    parser.add_argument("--budget", type=inputs.dollars, metavar="USD", help="most that it and its descendants spend")
    parser.add_argument("--timeout", type=inputs.seconds, metavar="TIME", help="end them after 90, 15m, 2h...")


def run(args: Namespace) -> None:
    same = {name: getattr(args, name) for name in ("turn", "provider", "model", "thinking", "title", "timeout")}
    fork = connect().thread(args.id).fork(inputs.read_text(args.prompt), budget_usd=args.budget, **same)
    terminal.show(args, fork.raw, fork.id)
