"""Answer a local thread's request for permission.

Only a person may. The request's id is in the thread's log.

Example:
  sandboxd thread permit 7f3a req-1
  sandboxd thread permit 7f3a req-2 --deny --message "Use the staging database"
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("request", metavar="REQUEST", help="the request's id")
    parser.add_argument("--deny", action="store_true", help="refuse it")
    parser.add_argument("--message", metavar="TEXT", help="what the agent is told")


def run(args: Namespace) -> None:
    connect().post(
        "/threads/{}/permissions/{}", args.id, args.request, allow=not args.deny, message=args.message or None
    )
    terminal.show(args, {"request_id": args.request, "allow": not args.deny}, "Denied." if args.deny else "Allowed.")
