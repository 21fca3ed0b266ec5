"""The `[webhooks.NAME]` sections."""

from pathlib import Path
from typing import Literal, Self

from pydantic import HttpUrl, model_validator

from sandboxd.config.base import Section

WebhookEvent = Literal["turn.settled", "asked", "limit.warning"]


class WebhookConfig(Section):
    url: HttpUrl
    """Where each event is posted."""
    secret_env: str | None = None
    """The variable that holds the signing secret: `whsec_` and then base64."""
    secret_file: Path | None = None
    """A file that holds the signing secret."""
    events: list[WebhookEvent] = ["turn.settled", "asked", "limit.warning"]
    """The types of event to post."""

    @model_validator(mode="after")
    def _signed(self) -> Self:
        if not (self.secret_env or self.secret_file):
            raise ValueError("name the signing secret with secret_env or secret_file")
        return self
