"""A thread's log as text."""

from __future__ import annotations

import json
import sys

from sandboxd.cli.output import terminal, views

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, TextIO

    from sandboxd.client import Event
    from sandboxd.rules.event_types import LogEvent

ANSWER_STREAMS = ("assistant", "stdout", "stderr")
_LAST_LINES = 5
_LINE_CHARACTERS = 200

# How each event reads. Its fields are cut to one line; a missing one is empty.
_LINES = {
    "thread.spawned": "spawned {child_id} on {provider}: {title}",
    "message": "{sender}: {text}",
    "message.kept": "a message is kept for the next turn: {cause}",
    "message.undelivered": "a message was not delivered: {cause}",
    "turn.waiting": "waiting: {why}",
    "turn.started": "turn {turn} started on {provider} {model}",
    "turn.settled": "turn {turn} {status} {reason} {detail}",
    "tool.started": "{name} {input}",
    "check.started": "check: {command}",
    "check.finished": "the check ended with status {exit_code} after {duration} s",
    "schema.failed": "the answer does not fit its schema: {message}",
    "notice": "notice: {child_id} {status} {reason}",
    "question": "{child_id} asks: {question}",
    "asked": "asks its parent: {text}",
    "answered": "the answer: {text}",
    "permission.requested": "may {tool} {input} run? Answer: sandboxd thread permit {thread} {request_id} [--deny]",
    "permission.answered": "permission {request_id}: allow={allow}",
    "sandbox.step": "sandbox {step}: {duration} s {error}",
    "failover": "{from} failed ({reason}); going on with {to}",
    "egress.refused": "{message}",
    "limit.warning": "{message}",
    "log.cut": "{message}",
    "history.mended": "{message}",
    "harness.warning": "{message}",
    "setup.outdated": "{message}",
    "devcontainer.left_out": "{message}",
    "service.failed": "{message}",
    "sandbox.progress": "{message}",
    "sandbox.rebuilt": "{message}",
    "checkpoint.failed": "{message}",
    "thread.forked": "forked from {from_id}",
    "thread.stopped": "stopped",
    "thread.archived": "archived",
}
_UNCUT = ("detail", "message", "error")


def describe(record: Event, thread_id: str) -> str | None:
    """A line about an event that is not output, or None if a reader needs none."""
    event: LogEvent = record.raw  # type: ignore[assignment]  # `cast` would load `typing`, which is slow.
    if event["type"] == "tool.finished":
        return f"{terminal.line(event['name'])} failed" if event["is_error"] else None
    if event["type"] == "tool.image":
        name = terminal.line(event["attachment"]["name"])
        return f"an image; save it: sandboxd thread attachments {thread_id} {name}"
    if event["type"] == "mcp.call":
        call = terminal.line(f"MCP {event['server']} {event['tool'] or 'tools/list'}")
        return f"{call}: {terminal.line(event['detail'] or event['failure'])}" if event["failure"] else call
    if event["type"] == "thread.rewound":
        place = "before the last rewind" if event["to_turn"] is None else f"the end of turn {event['to_turn']}"
        return terminal.line(f"a rewind failed: {event['failure']}" if event["failure"] else f"rewound to {place}")
    if event["type"] == "notice" and "candidates" in event:
        endings = (f"{each['id']} {each['status']} {each['reason'] or ''}".strip() for each in event["candidates"])
        return terminal.line(f"best-of: {', '.join(endings)}")
    if event["type"] == "check.finished" and event["exit_code"] is None:
        return "the check ran out of time"
    if event["type"] == "model.call":
        return f"{event['model']}: {event['failure']}" if event.get("failure") else None
    if event["type"] == "harness.configured":
        return "\n  ".join(map(terminal.line, event["message"].splitlines()))
    if not (template := _LINES.get(event["type"])):
        return None
    files = event.get("attachments", ()) if event["type"] == "message" else ()
    attached = "".join(f" [attached: {file['name']}]" for file in files)
    return terminal.line(template.format_map(_Fields({**event, "thread": thread_id})) + attached)


def tool_output(output: object, *, full: bool) -> list[str]:
    """The lines that show a tool's output: all of them, or the last few."""
    text = output if isinstance(output, str) else json.dumps(output)
    lines = terminal.clean(text.rstrip()).splitlines()
    if full:
        return lines
    last = [line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…" for line in lines[-_LAST_LINES:]]
    earlier = len(lines) - len(last)
    return [f"({earlier} earlier lines; --full shows them)", *last] if earlier else last


class _Fields(dict[str, object]):
    def __getitem__(self, name: str) -> str:
        value = self.get(name)
        if isinstance(value, dict):
            value = value.get("command") if len(value) == 1 and "command" in value else json.dumps(value)
        elif isinstance(value, float):
            value = f"{value:.1f}"
        # What a person is asked to permit is shown whole.
        whole = name in _UNCUT or self.get("type") in ("permission.requested", "asked", "question")
        return terminal.line(value, None if whole else 300)


class Printer:
    """Prints events as they come: the thread's text as it is, and a marked line for anything else."""

    def __init__(
        self, thread_id: str, streams: Iterable[str], notes: Iterable[str] | None, aside: TextIO, *, full: bool = False
    ) -> None:
        """`streams` is the output to print and `notes` the event types to describe (None: all), on `aside`.

        With all notes comes the end of each tool's and check's output, or with `full` the whole.
        """
        self._full = full
        self._thread_id = thread_id
        self._streams = set(streams)
        self._notes = None if notes is None else set(notes)
        self._aside = aside
        self._mid_line = False

    def print(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.type == "output":
                if event.stream in self._streams and event.text:
                    sys.stdout.write(terminal.clean(event.text))
                    self._mid_line = not event.text.endswith("\n")
                continue
            if event.type in ("tool.started", "turn.settled"):
                self.end_line()
            if (self._notes is None or event.type in self._notes) and (text := describe(event, self._thread_id)):
                if self._aside is sys.stdout or self._aside.isatty():
                    self.end_line()
                print(terminal.paint(f"· {text}", "dim", self._aside), file=self._aside)
            if self._notes is None and event.type in ("tool.finished", "check.finished"):
                for line in tool_output(event.raw["output"], full=self._full):
                    self.end_line()
                    print(terminal.paint(f"  | {line}", "dim", self._aside), file=self._aside)
        sys.stdout.flush()

    def end_line(self) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False


def whole(thread_id: str, *, thinking: bool = False, full: bool = False) -> Printer:
    streams = [*ANSWER_STREAMS, "setup", *(["thinking"] if thinking else [])]
    return Printer(thread_id, streams, None, sys.stdout, full=full)


def heading(thread: Mapping[str, Any]) -> str:
    return f"{thread['id']} ({terminal.line(thread['title'], 60)}) {views.state(thread)}"
