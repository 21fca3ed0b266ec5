"""Delete a sandbox, once its uncommitted and unpushed work is saved.

Example:
  sandboxd sandbox delete 52be
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a sandbox's id, or the start of one")
    parser.add_argument("--force", action="store_true", help="also if its work cannot be saved, which is then lost")


def run(args: Namespace) -> None:
    if args.force:  # It may be deleted already, and so not to be looked up, with only its saved work left.
        sandbox_id = connect().request("DELETE", "/sandboxes/{}", args.id, query={"force": True})["id"]
    else:
        (sandbox := connect().sandbox(args.id)).delete()
        sandbox_id = sandbox.id
    terminal.show(args, {"id": sandbox_id, "deleted": True}, f"Deleted {sandbox_id}.")
