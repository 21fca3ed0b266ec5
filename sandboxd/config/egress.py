"""The `[egress]` section."""

from sandboxd.config.base import Section


class EgressConfig(Section):
    pass
