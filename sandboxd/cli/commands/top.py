"""Rank live trees by what they spent in the last ten minutes.

Example:
  sandboxd top --watch
"""

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views

REFRESH_SECONDS = 2


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, help="the most trees to show (default: 20)")
    parser.add_argument("--watch", action="store_true", help=f"redraw every {REFRESH_SECONDS} seconds, until Ctrl-C")


def run(args: Namespace) -> None:
    client = connect()
    while True:
        top = client.get("/top", limit=args.limit)
        if args.watch and not args.json and terminal.is_live():
            print("\x1b[H\x1b[J", end="")
        if args.json:
            terminal.print_json(top)
        elif top["items"]:
            headings = ["TREE", "10 MIN", "TOTAL", "RUNNING", "QUEUED", "USER", "PROJECT", "TITLE"]
            terminal.table(headings, map(_row, top["items"]))
        else:
            terminal.say("No tree is running, and none has spent anything in the last ten minutes.")
        if not args.watch:
            return
        time.sleep(REFRESH_SECONDS)  # The window moves with the clock, so there is no event to wait for.


def _row(tree: Any) -> list[object]:
    costs = views.cost(tree["recent_cost_usd"]), views.cost(tree["tree_cost_usd"])
    owner = tree["user"], tree["project"], terminal.line(tree["title"], 40)
    return [tree["root_id"], *costs, tree["running"], tree["queued"], *owner]
