"""The `[kubernetes]` section."""

from sandboxd.config.base import Section


class KubernetesConfig(Section):
    pass
