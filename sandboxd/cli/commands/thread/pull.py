"""Bring threads' work into branches of this checkout, and print their names.

Uncommitted and new files become one last commit. It also works after archiving, and never overwrites your own
commits or changes. Threads that share a sandbox share a branch.

Example:
  sandboxd thread pull 7f3a 91bc
  sandboxd thread pull 7f3a --branch billing
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, own_thread
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid, NotFound


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="+", help="a thread's id, or the start of one")
    parser.add_argument("--branch", metavar="NAME", help="the local branch (default: sandboxd/ and the sandbox's id)")


def run(args: Namespace) -> None:
    from sandboxd.checkouts import checkout
    from sandboxd.client.pull import pull

    if (here := checkout.find()) is None:
        raise NotFound("no_checkout", "run this in a checkout of the thread's repository, or after `git init`")
    client = connect()
    threads = {thread.sandbox_id: thread for thread in map(client.thread, args.ids)}
    if (own := own_thread()) and (beside := threads.pop(client.thread(own).sandbox_id, None)):
        terminal.note(f"Thread {beside.id} works in your folder, so its changes are here already.")
    if args.branch and len(threads) > 1:
        raise Invalid("usage", "--branch takes the work of one sandbox; these threads are in several")
    results = []
    for thread in threads.values():
        results.append(pulled := pull(client, thread, here, args.branch))
        if not args.json:
            terminal.say(pulled.branch)
        notes = {
            f"Thread {thread.id} is still at work; this is how far it has come.": thread.status
            in ("queued", "running"),
            "Its last commit holds what was uncommitted.": pulled.uncommitted,
            f"Other branches and the stash: {', '.join(pulled.others)}": pulled.others,
            f"These submodules have a branch of that name too: {', '.join(pulled.submodules)}": pulled.submodules,
            f"Not pulled, since they are not checked out here: {', '.join(pulled.left)}": pulled.left,
        }
        for note in filter(notes.get, notes):
            terminal.note(note)
    if args.json:
        terminal.print_json({"items": list(map(vars, results))})
