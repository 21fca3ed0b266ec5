"""Draw a thread and its descendants, with models, tokens and cost.

Example:
  sandboxd thread tree 7f3a --watch
"""

import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--watch", action="store_true", help="redraw at each change, until the thread is done")


def run(args: Namespace) -> None:
    client = connect()
    tree = client.get("/threads/{}/tree", args.id)
    if args.watch:
        from sandboxd.cli.output import live

        with live.Display(sys.stdout) as display:
            for now in live.trees(client, tree["id"]):
                (terminal.print_json if args.json else display.draw)(now)
                if now["status"] == "archived" or (now["done"] and now["provider"] != "external"):
                    return
    elif args.json:
        terminal.print_json(tree)
    else:
        print("\n".join(views.tree_lines(tree)))
        if tree["children"]:
            print(f"total {views.cost(tree['tree_cost_usd'])}")
