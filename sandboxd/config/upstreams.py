"""The `[upstreams.NAME]` sections."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sandboxd.config.base import Section

Protocol = Literal["anthropic", "openai", "openai-chat", "openrouter"]


def _variable(name: str) -> str:
    # The value is not quoted back: the usual mistake is to put the key itself here.
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of an environment variable, not its value")
    return name


Variable = Annotated[str, AfterValidator(_variable)]


def check_headers(headers: Mapping[str, str], more_names: Iterable[str]) -> None:
    for name in [*headers, *more_names]:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not headers.get(name, "").isprintable():
            raise ValueError(f"{name!r} is not a valid header, or its value is not one line")


class ModelConfig(Section):
    input: NonNegativeFloat | None = None
    """US dollars for a million input tokens."""
    output: NonNegativeFloat | None = None
    """US dollars for a million output tokens."""
    cache_read: NonNegativeFloat | None = None
    """US dollars for a million tokens read from the cache; the input price if not set."""
    cache_write: NonNegativeFloat | None = None
    """US dollars for a million tokens written to the cache; the input price if not set."""
    aliases: list[str] = []
    """Other names for the model."""
    thinking: list[str] | None = None
    """The thinking levels that the model takes."""
    like: str | None = None
    """The known model that this one is, or is most like, such as `claude-sonnet-5-6`. It has that one's abilities."""
    context_tokens: PositiveInt | None = None
    """The size of its context window."""
    output_tokens: PositiveInt | None = None
    """The most that it can write in one reply."""
    images: bool | None = None
    """Whether it takes images."""

    @model_validator(mode="after")
    def _whole_price(self) -> "ModelConfig":
        prices = (self.input, self.output, self.cache_read, self.cache_write)
        if None in prices[:2] and any(price is not None for price in prices):
            raise ValueError("a price needs both `input` and `output`")
        return self


class UpstreamConfig(Section):
    protocol: Protocol | None = None
    """`anthropic` (Messages), `openai` (Responses and Chat Completions), `openai-chat` (Chat Completions only) or
    `openrouter` (all three). The built-in upstreams need none."""
    base_url: HttpUrl | None = None
    """The URL as that vendor's SDK takes it: without `/v1` for `anthropic`, with it for the others."""
    api_key_env: Variable | None = None
    """The variable that holds the key."""
    api_key_file: Path | None = None
    """A file that holds the key. It is read at each call."""
    api_key_header: str | None = None
    """The header that carries the key, if not the protocol's own. `authorization` sends it as a bearer token."""
    headers: dict[str, str] = {}
    """Headers added to every call."""
    headers_env: dict[str, Variable] = {}
    """Headers whose values are secret, each with the variable that holds it."""
    models: dict[str, ModelConfig] = {}
    """Models by id, or a plain list of ids. They add to a built-in upstream's; any other upstream has only these, or
    takes any id if there are none."""
    allow: list[str] = []
    """Further request fields, and kinds of tool and content, that the gateway passes, named as its refusal names them.
    They pass for every project, and what they reach or cost is not checked."""
    timeout_seconds: PositiveFloat = 900
    """Longest silence of the upstream during a call."""

    @field_validator("models", mode="before")
    @classmethod
    def _plain_list(cls, models: Any) -> Any:
        plain = isinstance(models, list) and all(isinstance(model, str) for model in models)
        return {model: {} for model in models} if plain else models

    @model_validator(mode="after")
    def _valid_headers(self) -> "UpstreamConfig":
        check_headers(self.headers, filter(None, [*self.headers_env, self.api_key_header]))
        return self

    @field_validator("base_url")
    @classmethod
    def _no_credentials(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password):
            raise ValueError("must hold no credentials; use `api_key_env` or `headers_env`")
        return url
