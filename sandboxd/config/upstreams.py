"""The `[upstreams.NAME]` section."""

from sandboxd.config.base import Section


class UpstreamConfig(Section):
    pass
