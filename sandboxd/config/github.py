"""The `[github]` section."""

from sandboxd.config.base import Section


class GitHubConfig(Section):
    pass
