"""The `[providers.NAME]` sections."""

from pydantic import Field

from sandboxd.config.base import Section


class ProviderConfig(Section):
    upstream: str | None = None
    """The upstream that this harness calls. Pi reaches them all, and tries this one first."""
    model: str | None = None
    """The model of a thread that names none."""
    models: list[str] | None = Field(default=None, min_length=1)
    """If set, the only models that this provider offers. `*` matches any text."""
    command: list[str] | None = Field(default=None, min_length=1)
    """The command of an ACP agent, which makes NAME a new provider."""
    env: dict[str, str] = {}
    """The ACP agent's environment. Here and in `command`, `{gateway_url}`, `{token}` and `{model}` are filled in."""
