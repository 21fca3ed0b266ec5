"""Commit what a thread left, push it, open a pull request against its starting branch, and print the URL.

Run again, it updates that request. Threads that share a sandbox share one request.

Example:
  sandboxd thread pr 7f3a --title "Add invoices"
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="+", help="a thread's id, or the start of one")
    parser.add_argument("--title", help="default: the thread's title")
    parser.add_argument("--body", metavar="TEXT", help="default: the agent's report")
    parser.add_argument("--force", action="store_true", help="replace commits on the pushed branch that it lacks")


def run(args: Namespace) -> None:
    client = connect()
    threads = {thread.sandbox_id: thread for thread in reversed(list(map(client.thread, args.ids)))}
    results = []
    for thread in reversed(threads.values()):
        results.append(client.post("/threads/{}/pr", thread.id, title=args.title, body=args.body, force=args.force))
        if not args.json:
            terminal.say(results[-1]["url"])
    if args.json:
        terminal.print_json({"items": results})
