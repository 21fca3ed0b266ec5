"""Show or switch a harness's own hidden subagents, which sandboxd cannot show or steer.

Example:
  sandboxd subagents builtin claude off
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import settings
from sandboxd.cli.output import terminal

HARNESSES = ("claude", "codex")


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("harness", nargs="?", choices=HARNESSES, help="leave it out to see both")
    parser.add_argument("value", nargs="?", choices=("on", "off", "reset"), help="leave it out to see the value")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    if args.harness:
        value = {"on": True, "off": False}.get(args.value)
        found = {args.harness: settings.settle(args, f"{args.harness}_subagents", value, reset=args.value == "reset")}
    else:
        everything = connect().get("/settings")
        found = {harness: everything[f"{harness}_subagents"] for harness in HARNESSES}
    lines = (f"{name}: {'on' if it['value'] else 'off'} (scope: {it['scope']})" for name, it in found.items())
    terminal.show(args, found, "\n".join(lines))
