"""The server's own log: one JSON object a line, with the ids that lead from a line to its thread and its trace."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping

from sandboxd.config.telemetry import TelemetryConfig
from sandboxd.rules.ids import timestamp
from sandboxd.rules.trees.thread import Event, Thread

log = logging.getLogger("sandboxd.threads")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}

# What is logged of each event. No field here holds a prompt, an answer or a command's output.
_LOGGED = {
    "thread.created": ("provider", "model", "parent_id", "sandbox_id"),
    "turn.settled": ("status", "reason", "duration"),
    "failover": ("from", "to", "reason"),
    "limit.warning": ("limit",),
    "egress.refused": ("host", "port"),
    "thread.archived": (),
}


def _extras(record: logging.LogRecord) -> dict[str, object]:
    return {key: value for key, value in vars(record).items() if key not in _STANDARD and value is not None}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"at": timestamp(record.created), "level": record.levelname.lower(), "logger": record.name}
        failure = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps({**line, "message": record.getMessage(), **_extras(record), **failure}, default=str)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        facts = (f"{key}={value}" for key, value in _extras(record).items() if key not in ("trace_id", "root_id"))
        line = " ".join([self.formatTime(record, "%H:%M:%S"), f"{record.levelname.lower():7}", record.message, *facts])
        return "".join(character if character.isprintable() else " " for character in line)


def configure(config: TelemetryConfig) -> None:
    """Send every logger's lines to standard error. What a call passes as `extra` becomes fields."""
    as_text = config.log_format == "text" or (config.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    level = logging.getLevelNamesMapping()[config.log_level.upper()]
    # Libraries log requests, with their headers, below `warning`.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("sandboxd").setLevel(level)


def log_events(events: Iterable[Event], threads: Mapping[str, Thread]) -> None:
    """Log the milestones among events that were just committed."""
    for event in events:
        if event.type in _LOGGED:
            thread = threads[event.thread_id]
            ids = {"thread_id": thread.id, "root_id": thread.root_id, "trace_id": thread.trace_id, "user": thread.user}
            facts = {name: event.fields.get(name) for name in _LOGGED[event.type]}
            troubled = event.type == "failover" or facts.get("status") == "failed"
            level = logging.WARNING if troubled else logging.INFO
            log.log(level, event.type, extra={**ids, "turn": event.turn or None, **facts})
