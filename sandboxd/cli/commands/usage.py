"""Sum tokens and cost by tree, user, project, model or day.

A member sees their own use; administrators and operators see everyone's. Days are UTC.

Example:
  sandboxd usage --by user --since 2027-01-01
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--by", choices=("tree", "user", "project", "model", "day"), default="day", help="default: day")
    parser.add_argument("--since", metavar="YYYY-MM-DD", help="the first day (default: 30 days in all)")
    parser.add_argument("--until", metavar="YYYY-MM-DD", help="the last day (default: today)")
    parser.add_argument("--user", help="only this user's")
    parser.add_argument("--project", help="only this project's")
    parser.add_argument("--limit", type=int, help="the most rows to show (default: 100); the total counts all")


def run(args: Namespace) -> None:
    filters = {name: getattr(args, name) for name in ("by", "since", "until", "user", "project", "limit")}
    usage = connect().get("/usage", **filters)
    if args.json:
        terminal.print_json(usage)
    elif not usage["items"]:
        terminal.say(f"No model calls from {usage['since']} to {usage['until']}.")
    else:
        rows = [_row(_name(item, args.by), item) for item in usage["items"]]
        rows.append(_row(f"total, {usage['since']} to {usage['until']}", usage["total"]))
        terminal.table([args.by.upper(), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"], rows)


def _name(item: Any, by: str) -> str:
    if by == "tree":
        return f"{item['key']} {terminal.line(item['label'], 40)}"
    return str(item["label"] or item["key"] or "(none)")


def _row(name: str, sums: Any) -> list[object]:
    counts = (views.tokens(sums[f"{kind}_tokens"]) for kind in ("input", "cache_read", "output"))
    return [name, sums["calls"], *counts, views.cost(sums["cost_usd"], estimated=sums["estimated"])]
