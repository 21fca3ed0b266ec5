"""Delete a sandbox, once its uncommitted and unpushed work is saved.

Example:
  sandboxd sandbox delete 52be
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a sandbox's id, or the start of one")
    parser.add_argument("--force", action="store_true", help="also if its work cannot be saved, which is then lost")


def run(args: Namespace) -> None:
    sandbox = connect().sandbox(args.id)
    sandbox.delete(force=args.force)
    terminal.show(args, {"id": sandbox.id, "deleted": True}, f"Deleted {sandbox.id}.")
