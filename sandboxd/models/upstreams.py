"""One model API: where it is, its key, and the models that it has."""

import re
from dataclasses import dataclass, replace

from yarl import URL

from sandboxd.config.base import read_secret
from sandboxd.config.upstreams import ModelConfig, UpstreamConfig
from sandboxd.errors import Invalid
from sandboxd.models.prices import UNKNOWN, Known, Price, Rates, bundled, family
from sandboxd.rules.link_messages import Abilities


@dataclass(frozen=True)
class Vendor:
    base_url: str
    variable: str
    featured: tuple[str, ...]
    """The models of a brief list. The first is the default."""


VENDORS = {
    "anthropic": Vendor(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        ("claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2", "claude-haiku-5-5"),
    ),
    "openai": Vendor(
        "https://api.openai.com/v1", "OPENAI_API_KEY", ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna")
    ),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        (
            "moonshotai/kimi-k2.7-code",
            "deepseek/deepseek-v4-pro",
            "anthropic/claude-sonnet-5.6",
            "anthropic/claude-opus-5.6",
            "anthropic/claude-haiku-5.5",
            "openai/gpt-6.2-sol",
        ),
    ),
}
_MESSAGES = {"messages", "messages/count_tokens"}
_RESPONSES = {"responses", "responses/compact"}
ENDPOINTS = {
    "anthropic": _MESSAGES,
    "openai": {*_RESPONSES, "chat/completions"},
    "openai-chat": {"chat/completions"},
    "openrouter": {*_MESSAGES, *_RESPONSES, "chat/completions"},
}
"""The calls that harnesses make, by protocol. The gateway forwards nothing else."""

_BRIEF = 20
_FAMILIES = ("sonnet", "opus", "fable", "haiku", "sol", "astra", "terra", "luna")
MODEL_ID = re.compile(r"[\w~@][\w.:/@~+\[\]-]{0,255}", re.ASCII)


def same_model(entry: str | None, called: str) -> bool:
    """Whether a call's model is a thread's own, which may be spelled with its upstream, a date or `[1m]`."""
    own, called = family((entry or "").lower()), family(called.lower())
    return own == called or own.endswith(f"/{called}")


class Upstream:
    def __init__(self, name: str, config: UpstreamConfig) -> None:
        self.name = name
        self.config = config
        self.built_in = name in VENDORS
        self.protocol: str = config.protocol or name
        self.discovered: dict[str, Known] = {}
        """What the upstream's own list held at the last refresh."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
            raise Invalid("config", f"[upstreams.{name}]: a name has lower-case letters, digits, '-' and '_'")
        if not self.built_in and not (config.protocol and config.base_url):
            raise Invalid(
                "config", f"[upstreams.{name}] needs `protocol` and `base_url`; only {', '.join(VENDORS)} are built in"
            )
        self.vendor = name if self.built_in else self.protocol.removesuffix("-chat")
        self.open = not self.built_in and not config.models
        """It takes any model id."""
        for model, section in config.models.items():
            if section.like and not self._original(model):
                fix = "name one from `sandboxd provider models pi WORD`"
                raise Invalid("config", f"[upstreams.{name}] {model} is like {section.like!r}, which is unknown; {fix}")

    def url(self, endpoint: str) -> URL:
        base = URL(str(self.config.base_url or VENDORS[self.name].base_url))
        path = base.path.rstrip("/")
        if self.protocol == "anthropic":
            path = path.removesuffix("/v1") + "/v1"
        return base.with_path(f"{path}/{endpoint}", keep_query=True)

    @property
    def configured(self) -> bool:
        return not self.built_in or bool(self.config.api_key_env or self.config.api_key_file)

    def secret_headers(self) -> dict[str, str]:
        """The key and any other secret headers, as they are now. A missing one is an error that names the fix."""
        config = self.config
        if not self.configured:
            variable = VENDORS[self.name].variable
            raise Invalid(
                "missing_key",
                f"the server has no key for {self.name}: add [upstreams.{self.name}] with "
                f'api_key_env = "{variable}" to its configuration, and restart it with {variable} set',
            )
        headers = {
            name.lower(): self._checked(read_secret(variable, None), f"the variable {variable}")
            for name, variable in config.headers_env.items()
        }
        if config.api_key_env or config.api_key_file:
            source = f"the file {config.api_key_file}" if config.api_key_file else f"the variable {config.api_key_env}"
            key = self._checked(read_secret(config.api_key_env, config.api_key_file), source)
            name = (config.api_key_header or ("x-api-key" if self.protocol == "anthropic" else "authorization")).lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        return headers

    def _checked(self, secret: str | None, source: str) -> str:
        if secret and secret.isascii() and secret.isprintable():
            return secret
        fault = "holds more than one line of plain text" if secret else "is empty or not set"
        restart = " and restart the server" if "variable" in source else ""
        raise Invalid(
            "missing_key",
            f"[upstreams.{self.name}] takes a key from {source}, which {fault}; put the key there{restart}",
        )

    def ids(self) -> list[str]:
        """Every model that it is known to have."""
        if not self.built_in and not self.open:
            return list(self.config.models)
        return list(dict.fromkeys([*self.featured(), *(bundled(self.name) if self.built_in else ()), *self.discovered]))

    def featured(self) -> list[str]:
        """The few models of a brief list, the default first."""
        if self.built_in:
            return list(dict.fromkeys([*VENDORS[self.name].featured, *self.config.models]))
        # Until its own list is read, a proxy most likely passes its vendor's names through.
        guessed = () if self.protocol == "openai-chat" else VENDORS[self.vendor].featured
        return list(self.config.models or list(self.discovered)[:_BRIEF] or guessed)

    @property
    def aliases(self) -> dict[str, str]:
        """A family's name stands for its first featured model, unless the configuration gives it to another."""
        found = {
            word: model
            for model in reversed(self.featured())
            for word in re.split(r"[^a-z]+", model.lower())
            if word in _FAMILIES
        }
        return found | {alias.lower(): model for model, each in self.config.models.items() for alias in each.aliases}

    def find(self, name: str) -> str | None:
        """The id that a name or an alias stands for, among the known models."""
        ids = {model.lower(): model for model in self.ids()}
        lower = name.lower()
        base = family(lower)
        if found := ids.get(lower) or self.aliases.get(lower):
            return found
        found = ids.get(base) or self.aliases.get(base)
        return found + lower.removeprefix(base) if found else None

    def price(self, model: str) -> Price:
        for name in (model, family(model)):
            own = self.config.models.get(name)
            if own and own.input is not None and own.output is not None:
                return Price({0: Rates(own.input, own.output, own.cache_read, own.cache_write)})
        return self._known(model).price or self.discovered.get(model, Known()).price or UNKNOWN

    def thinking(self, model: str) -> list[str] | None:
        own = self.config.models.get(model)
        return list((own and own.thinking) or self._known(model).thinking or ()) or None

    def max_output(self, model: str) -> int:
        return max(self._section(model).output_tokens or 0, self._known(model).output_tokens)

    def abilities(self, model: str) -> Abilities:
        """What a harness must be told of a model that it may not know under this name."""
        own, original = self._section(model), self._original(model)
        abilities = Abilities(like="/".join(original)) if original else Abilities()
        if own.context_tokens:
            abilities["context_tokens"] = own.context_tokens
        if own.output_tokens:
            abilities["output_tokens"] = own.output_tokens
        if own.images is not None:
            abilities["images"] = own.images
        if own.thinking:
            abilities["thinking"] = own.thinking
        return abilities

    def is_plain(self, model: str) -> bool:
        """Whether this is a vendor's model under its vendor's name, so that a harness knows it and its relatives."""
        return (self.built_in or self.open) and self.abilities(model) == {"like": f"{self.vendor}/{family(model)}"}

    def _section(self, model: str) -> ModelConfig:
        return self.config.models.get(model) or self.config.models.get(family(model)) or ModelConfig()

    def _original(self, model: str) -> tuple[str, str] | None:
        """The built-in upstream and the id under which the table has this model, or the one that it is `like`."""
        name = self._section(model).like or model
        # Bedrock's ids look like `us.anthropic.claude-haiku-4-5-20251001-v1:0`, and Vertex's have `@20251001`.
        bare = family(re.sub(r"^.*(/|anthropic\.|openai\.)|-v\d(:\d)?$|@\w+$", "", name))
        routed = name.removeprefix("openrouter/")
        places = [("anthropic", bare), ("openai", bare), ("openrouter", family(routed)), ("openrouter", routed)]
        places.append(("anthropic", bare.replace(".", "-")))
        places.sort(key=lambda place: place[0] != self.vendor)
        return next((place for place in places if place[1] in bundled(place[0])), None)

    def _known(self, model: str) -> Known:
        if self.built_in and not self._section(model).like:
            return bundled(self.name).get(model) or bundled(self.name).get(family(model), Known())
        if not (original := self._original(model)):
            return Known()
        known = bundled(original[0])[original[1]]  # A reseller may charge otherwise, so its price is only an estimate.
        return replace(known, price=known.price and replace(known.price, estimated=True))
