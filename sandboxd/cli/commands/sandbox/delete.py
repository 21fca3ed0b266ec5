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
        after = connect().request("DELETE", "/sandboxes/{}", args.id, query={"force": True})
        sandbox_id, gone = after["id"], not after["deleting"]
    else:
        (sandbox := connect().sandbox(args.id)).delete()
        sandbox_id, gone = sandbox.id, True
    text = f"Deleted {sandbox_id}." if gone else f"{sandbox_id} is still being deleted; that goes on by itself."
    terminal.show(args, {"id": sandbox_id, "deleted": gone}, text)
