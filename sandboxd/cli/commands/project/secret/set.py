"""Give a project's sandboxes a secret variable.

The value is asked for, or read from a file or standard input, so that it is in no shell's history. Line ends
after it are dropped.

Example:
  sandboxd project secret set shop NPM_TOKEN --file npm-token.txt
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, inputs, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("name", metavar="NAME", help="the variable")
    parser.add_argument("--file", metavar="FILE", help="read the value from a file")


def run(args: Namespace) -> None:
    import getpass
    import sys

    typed = not args.file and sys.stdin.isatty()
    value = getpass.getpass(f"{args.name}: ") if typed else inputs.read_text(None, args.file or "-") or ""
    connect().request("PUT", "/projects/{}/secrets/{}", args.project, args.name, body={"value": value.rstrip("\n")})
    terminal.show(args, {"name": args.name}, f"Set {args.name} for {args.project}.")
