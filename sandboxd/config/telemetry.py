"""The `[telemetry]` section. Where spans go is set by the standard `OTEL_*` variables."""

from typing import Literal

from pydantic import Field

from sandboxd.config.base import Section


class TelemetryConfig(Section):
    content: bool = False
    """Export titles, prompts, answers, error details, and tool arguments and results with the spans."""
    trace_url: str | None = Field(default=None, pattern=r"^https?://.*\{trace_id\}")
    """A trace's address in your own backend, with `{trace_id}` in it. The console and `thread trace` link to it."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """The form of the server's log on standard error: `auto` is text on a terminal and JSON elsewhere."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe log lines that are written."""
