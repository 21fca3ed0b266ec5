"""Prints how a wait ends: with a report, a failure, a question or a timeout."""

from __future__ import annotations

import sys

from sandboxd.cli import exits
from sandboxd.cli.output import terminal, transcript
from sandboxd.client.waiting import as_done, merge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from sandboxd.client import Client, Event, Output, Thread

NEEDS_ATTENTION = (
    "turn.waiting",
    "permission.requested",
    "failover",
    "check.finished",
    "schema.failed",
    "egress.refused",
    "limit.warning",
    "log.cut",
    "history.mended",
    "harness.warning",
    "setup.outdated",
    "service.failed",
    "sandbox.rebuilt",
    "checkpoint.failed",
    "sandbox.progress",
)
PROGRESS = ("check.started", "sandbox.step", "thread.spawned", "notice", "tool.started", "model.call")


def stream(client: Client, thread: Thread, timeout: float | None, *, as_json: bool) -> int:
    """Prints the thread's text as it comes, until the wait ends."""
    # An answer that is held to a schema is printed only once it fits.
    live = not (as_json or thread.done or thread.provider == "external" or thread.raw.get("has_schema"))
    try:
        ended = _follow(thread, timeout) if live else any(as_done([thread], timeout))
    except KeyboardInterrupt:
        terminal.note(goes_on(thread))
        raise
    if not ended:
        return timed_out([thread], _reattach(thread), as_json=as_json)
    return conclude(client, thread, as_json=as_json, streamed=live)


def _reattach(thread: Thread) -> str:
    return f"sandboxd thread spawn --run {thread.run}"


def goes_on(thread: Thread) -> str:
    return f"\nIt goes on. Reattach with `{_reattach(thread)}`, or end it with `sandboxd thread stop {thread.id}`"


def _follow(thread: Thread, timeout: float | None) -> bool:
    notes = NEEDS_ATTENTION + (PROGRESS if sys.stderr.isatty() else ())
    printer = transcript.Printer(thread.id, transcript.ANSWER_STREAMS, notes, sys.stderr)
    first_turn, seen, ended = thread.turn, 0, False

    def wait() -> Iterable[bool]:
        yield any(as_done([thread], timeout))

    # The wait, not the stream, says when to stop: it holds the notice back, and a question ends it.
    sources: list[Iterable[list[Event] | bool]] = [thread.event_batches(), wait()]
    try:
        for item in merge(*sources):
            if item is False:
                break
            if item is True:
                ended = True
            else:
                printer.print(event for event in item if (event.turn or first_turn) >= first_turn)
                seen = item[-1].seq
            if ended and seen >= thread.last_seq:
                break
    finally:
        printer.end_line()
    return ended


def conclude(client: Client, thread: Thread, *, as_json: bool, streamed: bool = False, headed: bool = False) -> int:
    """Prints the end of a wait, and only then takes it, so that a caller cut off before that gets the notice."""
    if thread.provider == "external":
        notices = thread.notices or []
        if as_json:
            terminal.print_json(thread.raw)
        else:
            terminal.say("\n\n".join(notice["text"] for notice in notices))
        thread.mark_read([notice["id"] for notice in notices])
        return exits.OK if notices else exits.FAILED
    if thread.asks and not thread.done:
        askers = [thread] if thread.question else [client.thread(id) for id in thread.needs_answer or ()]
        if as_json:
            terminal.print_json({**thread.raw, "questions": [{"id": one.id, "text": one.question} for one in askers]})
        for asker in () if as_json else askers:
            terminal.say(f"{asker.id} is not finished. It asks:\n{asker.question}")
            terminal.note(
                f"Answer with `sandboxd thread tell {asker.id} TEXT`, then `sandboxd thread wait {thread.id}`"
            )
        return exits.QUESTION
    output = thread.output()
    if as_json:
        terminal.print_json({**thread.raw, "text": output.text, "complete": output.complete, "json": output.json})
    elif streamed:
        terminal.note("" if output.complete else unfinished(thread, output) + " Any text above is partial.")
    else:
        if not output.complete:
            terminal.say(unfinished(thread, output) + (" Its partial text:" if output.text else ""))
        elif headed:
            terminal.say(f"== {transcript.heading(thread.raw)}")
        terminal.say(output.text)
    if output.reason and not as_json:
        terminal.note(_way_on(thread, output.reason))
    thread.ack(thread.turn)
    return exits.OK if output.complete else exits.FAILED


def unfinished(thread: Thread, output: Output) -> str:
    detail = f": {output.detail.rstrip().rstrip('.')}" if output.detail else ""
    return f"== {transcript.heading(thread.raw)}{detail}. There is no finished report."


def _way_on(thread: Thread, reason: str) -> str:
    from sandboxd.rules.retries import FAILOVER

    if reason not in FAILOVER:
        return ""
    return (
        f'Its work is kept. Once the model answers again: sandboxd thread tell {thread.id} "Go on"\n'
        "A thread with a pool goes on with another model by itself: see `--pool`, or `sandboxd pool set --help`."
    )


def timed_out(threads: list[Thread], reattach: str, *, as_json: bool) -> int:
    for thread in threads:
        if as_json:
            terminal.print_json({**thread.raw, "complete": False, "reattach": reattach})
        else:
            terminal.note(f"The wait ran out; {transcript.heading(thread.raw)} goes on, with no finished report yet.")
    if not as_json:
        terminal.note(f"Reattach with: {reattach}")
    return exits.TIMEOUT
