"""Wait until threads are done, and print their reports.

A thread is done when its turn has ended and none of its descendants still works. A question from a
child also ends the wait. An external thread's wait prints its unread notices. Ending this command
never stops a thread. With --json, each thread is one line.

Example:
  sandboxd thread wait 7f3a 91c0 --any --timeout 10m
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, exits
from sandboxd.cli.options import inputs
from sandboxd.cli.output import results, terminal
from sandboxd.client.waiting import as_done


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--any", action="store_true", help="return with the first that is done")
    parser.add_argument(
        "--timeout", type=inputs.seconds, metavar="TIME", help="give up after 90, 15m, 2h... (exit 124)"
    )


def run(args: Namespace) -> int:
    client = connect()
    left = {thread.id: thread for thread in map(client.thread, args.ids)}
    headed, worst = len(left) > 1, exits.OK
    for thread in as_done(list(left.values()), args.timeout):
        code = results.conclude(client, thread, as_json=args.json, headed=headed)
        if code != exits.QUESTION:
            del left[thread.id]
        if args.any or code == exits.QUESTION:
            if headed and not args.json:
                terminal.note(f"For the rest: sandboxd thread wait {' '.join(left)}")
            return code
        worst = max(worst, code)
    if left:
        reattach = f"sandboxd thread wait {' '.join(left)}{' --any' if args.any else ''}"
        return results.timed_out(list(left.values()), reattach, as_json=args.json)
    return worst
