"""List threads, newest first.

In a sandbox these are the caller's descendants.

Example:
  sandboxd thread list --status running
"""

from argparse import ArgumentParser, Namespace
from itertools import islice

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--status", help="only threads with this status")
    parser.add_argument("--project", help="only threads of this project")
    parser.add_argument("--parent", metavar="ID", help="only this thread's children")
    parser.add_argument("--roots", action="store_true", help="only threads without a parent")
    parser.add_argument("--archived", action="store_true", help="archived threads too")
    parser.add_argument("--limit", type=int, default=100, metavar="N", help="most threads to show (default: 100)")


def run(args: Namespace) -> None:
    if args.limit < 1:
        raise Invalid("usage", "--limit must be at least 1")
    found = connect().threads(
        status=args.status,
        project=args.project,
        parent_id=args.parent,
        roots=args.roots,
        archived=args.archived,
        page_size=min(args.limit + 1, 200),
    )
    threads = [thread.raw for thread in islice(found, args.limit)]
    if args.json:
        terminal.print_json(threads)
    elif threads:
        rows = (
            (one["id"], views.state(one), views.harness(one), views.spent(one), one["parent_id"], one["title"])
            for one in threads
        )
        terminal.table(("ID", "STATUS", "HARNESS", "COST", "PARENT", "TITLE"), rows)
    else:
        terminal.note("No threads.")
    if next(found, None):
        terminal.note(f"These are the newest {args.limit}; --limit shows more.")
