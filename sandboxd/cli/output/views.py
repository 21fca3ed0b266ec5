"""Threads as text."""

from __future__ import annotations

from sandboxd.cli.output.terminal import line, paint, paint_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any, TextIO


def cost(dollars: float | None, *, estimated: bool = False) -> str:
    dollars = dollars or 0
    return f"{'~' if estimated else ''}${dollars:.{4 if 0 < dollars < 1 else 2}f}"


def tokens(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.1f}k" if count < 1e6 else f"{count / 1e6:.1f}M"


def spent(thread: Mapping[str, Any]) -> str:
    return cost(thread["usage"]["cost_usd"], estimated=thread["usage"].get("estimated", False))


def state(thread: Mapping[str, Any]) -> str:
    """The status, with what a reader would ask next: why it failed, or what it waits for."""
    status = thread["status"]
    if thread.get("question"):
        return f"{status} (asks)"
    if status == "completed":
        return status if thread.get("done", True) else "waiting (children)"
    cause = thread.get("waiting") or thread.get("reason")
    return f"{status} ({line(cause, 40)})" if cause and cause != status else str(status)


def harness(thread: Mapping[str, Any]) -> str:
    return line(f"{thread['provider']}:{thread['model']}" if thread.get("model") else thread["provider"])


def tree_lines(
    thread: Mapping[str, Any], stream: TextIO | None = None, lead: str = "", indent: str = ""
) -> Iterator[str]:
    """One line for each thread of a nested tree."""
    usage, title = thread["usage"], paint(line(thread["title"], 40), "bold", stream)
    facts = [thread["id"], paint_status(state(thread), stream), title, harness(thread)]
    if usage["input_tokens"] or usage["output_tokens"]:
        facts += [f"{tokens(usage['input_tokens'])} in, {tokens(usage['output_tokens'])} out", spent(thread)]
    yield lead + "  ".join(facts)
    children = thread.get("children") or []
    for child in children:
        branch, trunk = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield from tree_lines(child, stream, indent + branch, indent + trunk)


def nest(threads: Mapping[str, Mapping[str, Any]], root_id: str) -> dict[str, Any]:
    """The tree under one of the threads, from a flat map by id."""
    nodes: dict[str, dict[str, Any]] = {id: {**thread, "children": []} for id, thread in threads.items()}
    for node in sorted(nodes.values(), key=lambda node: node["created_at"]):
        if node["id"] != root_id and node["parent_id"] in nodes:
            nodes[node["parent_id"]]["children"].append(node)
    return nodes[root_id]
