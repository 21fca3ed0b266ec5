"""Show a thread's state, place and cost.

Example:
  sandboxd thread show 7f3a
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, views


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id).raw
    usage = thread["usage"]
    facts = {
        **{name: thread.get(name) for name in ("id", "title")},
        "status": views.state(thread),
        **{name: thread.get(name) for name in ("detail", "question")},
        "check": thread.get("check"),
        "verdict": thread.get("verdict"),
        "harness": views.harness(thread),
        **{name: thread.get(name) for name in ("agent", "thinking", "project", "where", "run", "turn", "user")},
        "rights": thread.get("restricted") and "restricted: no secrets, no private submodules and no push",
        **{name: thread.get(f"{name}_id") for name in ("parent", "sandbox", "trace")},
        "tokens": f"{usage['input_tokens']} in, {usage['output_tokens']} out",
        "cost": f"{views.spent(thread)} ({views.cost(thread.get('tree_cost_usd'))} with its descendants)",
        "created": thread["created_at"],
    }
    lines = (f"{name:<10}{terminal.line(value)}" for name, value in facts.items() if value)
    terminal.show(args, thread, "\n".join(lines))
