"""Commit what a thread left, push it, open a pull request against its starting branch, and print the URL.

Run again, it updates that request. Threads that share a sandbox share one request.

Example:
  sandboxd thread pr 7f3a --title "Add invoices"
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="+", help="a thread's id, or the start of one")
    parser.add_argument("--title", help="default: the thread's title")
    parser.add_argument("--body", metavar="TEXT", help="default: the agent's report")
    parser.add_argument("--force", action="store_true", help="replace other people's commits on the pushed branch")
    carried = parser.add_mutually_exclusive_group()
    for answer, text in (("include", "publish"), ("omit", "go without")):
        explained = f"{text} the files that were carried uncommitted"
        carried.add_argument(f"--{answer}-carried", dest="carried", action="store_const", const=answer, help=explained)


def run(args: Namespace) -> None:
    client = connect()
    threads = {thread.sandbox_id: thread for thread in reversed(list(map(client.thread, args.ids)))}
    results = []
    for thread in reversed(threads.values()):
        made = thread.pull_request(title=args.title, body=args.body, force=args.force, carried=args.carried)
        results.append(made.raw)
        for commit in made.replaced:
            terminal.note(f'Replaced {commit["id"]} "{commit["subject"]}" by {commit["author"]}.')
        if not args.json:
            terminal.say(made.url)
    if args.json:
        terminal.print_json({"items": results})
