"""The event log, seen as spans, metrics and log lines. Importing this package loads no telemetry library."""

import os

SPAN_EVENTS = frozenset(
    {
        "thread.created",
        "turn.settled",
        "model.call",
        "mcp.call",
        "tool.finished",
        "sandbox.step",
        "failover",
        "check.finished",
    }
)
"""The events that end a span. While export is on, the store gives each an outbox row."""


def export_enabled() -> bool:
    """Whether the standard variables ask for OTLP export."""
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters:
        return "otlp" in exporters
    return bool(os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"))
