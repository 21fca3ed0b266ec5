"""Print the text that teaches an agent in your own terminal to delegate through sandboxd.

Threads that sandboxd runs are told by themselves.

Example:
  sandboxd instructions --provider codex
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--provider", choices=("claude", "codex", "pi"), default="claude", help="the agent's harness")


def run(args: Namespace) -> None:
    from sandboxd.agents import instructions

    text = instructions(provider=args.provider, role=None, can_delegate=True, is_child=False, local=True, external=True)
    terminal.show(args, {"text": text}, text)
