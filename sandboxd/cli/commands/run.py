"""Start a lead on this checkout and follow it, with a live line for each child.

It prints the lead's report, and exits 0 only if the lead completed. Ctrl-C leaves it running.

Example:
  sandboxd run "Add CSV export. Have Codex write the tests and Pi the docs."
  sandboxd run --file task.md --provider codex --carry
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from sandboxd.cli import connect, exits
from sandboxd.cli.commands.thread import _spawning
from sandboxd.cli.options import inputs
from sandboxd.cli.output import live, results, terminal, transcript, views
from sandboxd.client import Client, Event, Thread
from sandboxd.client.waiting import merge

FREE_TEXT = True
_SHOWN = results.NEEDS_ATTENTION + results.PROGRESS


def arguments(parser: ArgumentParser) -> None:
    inputs.add_text(parser, "task")
    _spawning.add_options(parser)


def run(args: Namespace) -> int:
    task, client = inputs.required_text(args, "task"), connect()
    lead = _spawning.start(client, args, task, needs_project=True)
    terminal.note(f"run {lead.run} ({lead.id})")
    try:
        if not args.json:
            _follow(client, lead)
        lead.wait()
    except KeyboardInterrupt:
        terminal.note(results.goes_on(lead))
        raise
    code = results.conclude(client, lead, as_json=args.json)
    if code == exits.OK and not args.json:
        terminal.note(
            f"\nTotal {views.cost(lead.tree_cost_usd)}. Next: sandboxd thread diff|pull|pr|tell|archive {lead.id}"
        )
    return code


def _follow(client: Client, lead: Thread) -> None:
    """Shows the work on standard error, which leaves standard output to the report."""
    sources: list[Iterable[dict[str, Any] | list[Event]]] = [live.trees(client, lead.id), lead.event_batches()]
    with live.Display(sys.stderr) as display:
        for item in merge(*sources):
            if isinstance(item, dict):
                display.draw(item)
                if item["done"] or item.get("question"):
                    return
                continue
            for event in item:
                if event.stream == "setup":
                    display.note((event.text or "").rstrip())
                elif event.type in _SHOWN and (text := transcript.describe(event, lead.id)):
                    display.note(f"· {text}")
