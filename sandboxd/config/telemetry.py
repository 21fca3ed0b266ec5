"""The `[telemetry]` section."""

from sandboxd.config.base import Section


class TelemetryConfig(Section):
    pass
