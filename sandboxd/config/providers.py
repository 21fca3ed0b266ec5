"""The `[providers.NAME]` section."""

from sandboxd.config.base import Section


class ProviderConfig(Section):
    pass
