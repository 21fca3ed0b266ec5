"""Show the roster: the agents that `thread spawn --agent NAME` can apply.

It shows what the files declare, and checks no model or key. --json adds every source and skill path.

Example:
  sandboxd subagents agents --project shop
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.cli.output.terminal import line, paint

_KIND_STYLES = {"bundled": "dim", "overridden": "yellow", "custom": "green"}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--project", help="include this project's own agents (default: the calling thread's project)")


def run(args: Namespace) -> None:
    roster = connect().get("/agents", project=args.project)
    if args.json:
        terminal.print_json(roster)
        return
    blocks = ["\n".join(_lines(agent)) for agent in roster["items"]]
    for fault in roster["faults"]:
        heading = f"{paint(line(fault['name']), 'bold')} {paint('(broken)', 'red')}"
        blocks.append("\n".join([heading, _fact("error", fault["message"]), _fact("file", fault["path"])]))
    print("\n\n".join(blocks))


def _lines(agent: Any) -> Iterator[str]:
    def names(words: list[str] | None, everything: str) -> str:
        return everything if words is None else ", ".join(words) or "none"

    kind = paint(f"({agent['kind']})", _KIND_STYLES[agent["kind"]])
    yield f"{paint(line(agent['name']), 'bold')} {kind}"
    yield _fact("description", agent["description"] or "none")
    yield _fact("model", agent["model"] or "default")
    yield _fact("thinking", agent["thinking"] or "default")
    yield _fact("tools", names(agent["tools"], "all") + (" (read-only)" if agent["read_only"] else ""))
    yield _fact("mcp", names(agent["mcp"], "all"))
    yield _fact("skills", names([skill["name"] for skill in agent["skills"]], ""))
    yield _fact("delegates", names(agent["delegates"], "any"))
    for source in agent["sources"]:
        if source["scope"] != "bundled" and agent["kind"] != "bundled":
            yield _fact("file", source["path"])
    for note in agent["notes"]:
        yield _fact("note", note)


def _fact(name: str, value: str) -> str:
    return f"  {paint(f'{name}:'.ljust(12), 'cyan')} {line(value)}"
