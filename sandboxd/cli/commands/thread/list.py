"""List threads, newest first.

In a sandbox these are the caller's descendants. --search and --file look in archived threads too.

Example:
  sandboxd thread list --status running
  sandboxd thread list --search "rate limit" --file src/billing --since 7d
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import datetime, timedelta
from itertools import islice

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views
from sandboxd.errors import Invalid

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(text: str) -> datetime:
    """An argparse type for a time: a date or time, local unless it names a zone, or how long ago."""
    try:
        if unit := _UNITS.get(text[-1:].lower()):
            return datetime.now().astimezone() - timedelta(**{unit: abs(float(text[:-1]))})
        return datetime.fromisoformat(text.upper()).astimezone()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a time such as 2h, 7d, 2027-01-31 or 2027-01-31T09:00") from None


def _local(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--status", help="only threads with this status")
    parser.add_argument("--project", help="only threads of this project")
    parser.add_argument("--parent", metavar="ID", help="only this thread's children")
    parser.add_argument("--roots", action="store_true", help="only threads without a parent")
    parser.add_argument("--search", metavar="WORDS", help="only threads with all of these words in their transcript")
    parser.add_argument("--file", metavar="PATH", help="only threads that changed this file, or one in this folder")
    parser.add_argument("--since", type=_moment, metavar="TIME", help="only those created since 2h, 7d, 2027-01-31...")
    parser.add_argument("--until", type=_moment, metavar="TIME", help="only those created before then")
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
        search=args.search,
        file=args.file,
        since=args.since,
        until=args.until,
        archived=args.archived,
        page_size=min(args.limit + 1, 200),
    )
    threads = [thread.raw for thread in islice(found, args.limit)]
    if args.json:
        terminal.print_json(threads)
    elif threads:
        rows = (
            (
                one["id"],
                views.state(one),
                views.harness(one),
                views.spent(one),
                _local(one["created_at"]),
                one["parent_id"],
                one["title"],
            )
            for one in threads
        )
        terminal.table(("ID", "STATUS", "HARNESS", "COST", "CREATED", "PARENT", "TITLE"), rows)
    else:
        terminal.note("No threads.")
    if next(found, None):
        terminal.note(f"These are the newest {args.limit}; --limit shows more.")
