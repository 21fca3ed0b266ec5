"""Show who did what, newest first.

Example:
  sandboxd audit --user ada --since 2h
"""

from argparse import ArgumentParser, Namespace
from itertools import islice

from sandboxd.cli import connect
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--user", metavar="NAME", help="only what this user and their threads did")
    parser.add_argument("--action", metavar="NAME", help="only this action, such as spawn")
    parser.add_argument("--target", metavar="ID", help="only what was done to this whole id, or to this user")
    parser.add_argument("--since", type=inputs.seconds, metavar="DURATION", help="only this far back, such as 2h")
    parser.add_argument("--limit", type=int, default=100, metavar="N", help="at most this many (default: 100; 0: all)")


def run(args: Namespace) -> None:
    import time

    from sandboxd.rules.ids import timestamp

    if args.limit < 0:
        raise Invalid("usage", "--limit cannot be negative")
    since = args.since and timestamp(max(0, time.time() - args.since))
    only = {"user": args.user, "action": args.action, "target": args.target, "since": since or None}
    entries = list(islice(connect().pages("/audit", **only), args.limit or None))
    if args.json:
        return terminal.print_json(entries)
    rows = (
        (
            entry["at"][:19] + "Z",
            entry["user"] + (f" ({entry['thread_id']})" if entry["thread_id"] else ""),
            entry["action"],
            entry["status"],
            " ".join([entry["request"], *(f"{name}={value}" for name, value in entry["facts"].items())]),
            entry["target"],
        )
        for entry in entries
    )
    terminal.table(("AT", "WHO", "ACTION", "ANSWER", "REQUEST", "TARGET"), rows)
