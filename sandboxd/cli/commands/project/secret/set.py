"""Give a project's sandboxes a secret variable.

The value is asked for, or read from a file or standard input, so that it is in no shell's history. Line ends
after it are dropped.

Example:
  sandboxd project secret set shop NPM_TOKEN --file npm-token.txt
"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal

_SHORT = 12


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("name", metavar="NAME", help="the variable")
    parser.add_argument("--file", metavar="FILE", help="read the value from a file")
    parser.add_argument(
        "--setup-only",
        action=BooleanOptionalAction,
        help="give it to the set-up command alone, never to agents (default: as it was)",
    )


def run(args: Namespace) -> None:
    import getpass
    import sys

    typed = not args.file and sys.stdin.isatty()
    value = getpass.getpass(f"{args.name}: ") if typed else inputs.read_text(None, args.file or "-") or ""
    connect().set_secret(args.project, args.name, value.rstrip("\n"), setup_only=args.setup_only)
    terminal.show(args, {"name": args.name}, f"Set {args.name} for {args.project}.")
    if len(value.strip()) < _SHORT:
        terminal.note(
            "So short a value is masked in ordinary text too. If it is no secret, remove it and use "
            f"`sandboxd project set {args.project} --env {args.name}=VALUE`."
        )
