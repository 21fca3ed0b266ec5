"""What this installation can run: providers, their models and prices, and the upstream behind each."""

import asyncio
import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from sandboxd.config import Config
from sandboxd.config.providers import ProviderConfig
from sandboxd.config.upstreams import UpstreamConfig
from sandboxd.errors import Invalid, Problem
from sandboxd.models.prices import family
from sandboxd.models.upstreams import ENDPOINTS, MODEL_ID, VENDORS, Upstream
from sandboxd.rules.link_messages import Abilities, AcpAgent

_HOMES = {"claude": "anthropic", "codex": "openai"}
_SPEAKS = {"claude": "messages", "codex": "responses"}
_HARNESSES = (*_HOMES, "pi")
_MODELLESS = ("shell", "external")


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    kind: str
    """`harness`, `acp`, `shell` or `external`."""
    upstream: str | None
    default_model: str | None
    available: bool
    detail: str | None
    """Why it is not available, and the fix."""


@dataclass(frozen=True)
class ModelInfo:
    """One model of the catalogue. Prices are US dollars for a million tokens."""

    id: str
    """As `--model` takes it for this provider."""
    canonical: str
    upstream: str
    input_price: float
    output_price: float
    estimated: bool
    default: bool
    aliases: list[str]
    thinking: list[str] | None


@dataclass(frozen=True)
class Route:
    """How a thread reaches its model. Resolving `provider` and `model` again gives the same route."""

    provider: str
    model: str | None = None
    upstream: str | None = None
    upstreams: dict[str, str] = field(default_factory=dict)
    """The protocol of each upstream that the harness may call."""
    acp: AcpAgent | None = None


class Catalog:
    def __init__(self, config: Config) -> None:
        self._egress = config.egress
        sections = dict.fromkeys(VENDORS, UpstreamConfig()) | config.upstreams
        self.upstreams = {name: Upstream(name, section) for name, section in sections.items()}
        self._providers = dict.fromkeys(_HARNESSES, ProviderConfig()) | config.providers
        for name, provider in config.providers.items():
            try:
                self._check(name, provider)
            except Invalid as error:
                raise Invalid("config", f"[providers.{name}]: {error.message}") from None

    def _check(self, name: str, provider: ProviderConfig) -> None:
        if (
            name in _MODELLESS
            or (name in _HARNESSES) == bool(provider.command)
            or (provider.env and not provider.command)
        ):
            names = ", ".join(_HARNESSES)
            raise Invalid(
                "config", f"name one of {names} without `command` or `env`, or a new ACP agent with `command`"
            )
        if provider.upstream:
            if provider.upstream not in self.upstreams:
                raise Invalid("config", _unknown("upstream", provider.upstream, self.upstreams))
            protocol = self.upstreams[provider.upstream].protocol
            if name in _SPEAKS and _SPEAKS[name] not in ENDPOINTS[protocol]:
                raise Invalid("config", f"{name} needs an upstream of protocol {_HOMES[name]}, not {protocol}")
        if provider.model or provider.models:
            for model in (None, *(model for model in provider.models or [] if "*" not in model)):
                self.resolve(name, model, need_key=False)

    def providers(self) -> list[ProviderInfo]:
        return [self._describe(name) for name in (*self._providers, *_MODELLESS)]

    def _describe(self, name: str) -> ProviderInfo:
        kind = name if name in _MODELLESS else "harness" if name in _HARNESSES else "acp"
        route = Route(name)
        try:
            route = self.resolve(name, None, need_key=False)
            self.resolve(name, None)
        except Problem as problem:
            return ProviderInfo(name, kind, route.upstream, route.model, False, problem.message)
        return ProviderInfo(name, kind, route.upstream, route.model, True, None)

    def default_provider(self) -> str:
        """The first harness or agent that has a key."""
        described = [self._describe(name) for name in self._providers]
        for provider in described:
            if provider.available:
                return provider.name
        named = (
            provider for provider in described if provider.upstream and self.upstreams[provider.upstream].configured
        )
        raise Invalid("missing_key", next(named, described[0]).detail or "")

    def models(self, provider: str, word: str | None = None) -> list[ModelInfo]:
        """A brief list, or the models whose names hold `word` or else are closest to it; `*` gives all.

        Upstreams with no key are left out, unless none has one: a local thread needs none.
        """
        reach = self._reach(provider)
        keyed = [upstream for upstream in reach if upstream.configured] or reach
        default = self._describe(provider).default_model
        offered = {_spell(provider, *each): each for each in self._offered(provider, keyed)}
        known_as = {upstream: upstream.aliases for upstream in keyed}
        aliases = {
            name: sorted(alias for alias, target in known_as[upstream].items() if target == model)
            for name, (upstream, model) in offered.items()
        }
        if word:
            word = word.lower().strip("*")
            names = [name for name in offered if word in " ".join([name.lower(), *aliases[name]])]
            if not names:
                near = _closest(word, [*offered, *(alias for each in aliases.values() for alias in each)])
                names = [name for each in near for name in offered if each in (name, *aliases[name])]
        elif offered and not self._providers[provider].models:
            names = [
                name for name, (upstream, model) in offered.items() if name == default or model in upstream.featured()
            ]
        else:
            names = list(offered)

        def describe(name: str) -> ModelInfo:
            upstream, model = offered[name]
            price = upstream.price(model)
            return ModelInfo(
                id=name,
                canonical=f"{upstream.name}/{model}",
                upstream=upstream.name,
                input_price=price.rates[0].input,
                output_price=price.rates[0].output,
                estimated=price.estimated,
                default=name == default,
                aliases=aliases[name],
                thinking=upstream.thinking(model),
            )

        return [describe(name) for name in dict.fromkeys(names)]

    def registry(self) -> list[ModelInfo]:
        """The models that an agent definition may name: the scoped lists if there are any, else all."""
        scoped = [name for name, provider in self._providers.items() if provider.models]
        return list({model.canonical: model for name in scoped or ["pi"] for model in self.models(name, "*")}.values())

    def thinking(self, canonical: str) -> list[str] | None:
        """A model's thinking levels, where known."""
        name, _, model = canonical.partition("/")
        return self.upstreams[name].thinking(model) if name in self.upstreams else None

    async def refresh(self) -> dict[str, str]:
        """Reads the configured upstreams' own model lists. Returns why, for each that could not be read."""
        from sandboxd.models.listing import list_models
        from sandboxd.outbound import Outbound

        outbound = Outbound(self._egress)
        failed = {}

        async def read(upstream: Upstream) -> None:
            try:
                upstream.discovered = await list_models(outbound, upstream)
            except Problem as problem:
                failed[upstream.name] = problem.message

        try:
            await asyncio.gather(*(read(upstream) for upstream in self.upstreams.values() if upstream.configured))
        finally:
            await outbound.close()
        return failed

    def resolve(self, provider: str, model: str | None, *, need_key: bool = True) -> Route:
        reach = self._reach(provider)
        model = (model or "").strip() or None
        if provider in _MODELLESS:
            if model:
                raise Invalid("unknown_model", f"the {provider} provider runs no model; leave the model out")
            return Route(provider)
        config = self._providers[provider]
        acp: AcpAgent | None = {"command": config.command, "env": config.env} if config.command else None
        name = (model != "default" and model) or config.model or self._default(provider, reach)
        if name and not MODEL_ID.fullmatch(name):
            raise Invalid(
                "unknown_model", f"{name[:80]!r} is not a model's name; see `sandboxd provider models {provider}`"
            )
        if not reach or name is None:
            if reach:
                raise Invalid(
                    "unknown_model", f"{provider} has no default model; name one, or set [providers.{provider}] model"
                )
            return Route(provider, name, acp=acp)
        foreign = model and "/" in model and model.split("/")[0] not in self.upstreams
        if foreign and provider == "pi" and not need_key and not config.models:
            return Route(provider, name)  # On the user's own login, Pi has many more providers than we have upstreams.
        found = _find(reach, name)
        if not found or not self._in_scope(provider, *found):
            raise self._no_model(provider, name, reach, scoped=bool(found))
        upstream, model = found
        if need_key:
            upstream.secret_headers()
        protocols = {each.name: each.protocol for each in reach if each.configured or each is upstream}
        return Route(provider, _spell(provider, upstream, model), upstream.name, protocols, acp)

    def is_acp(self, provider: str) -> bool:
        return provider in self._providers and provider not in _HARNESSES

    def served(self, route: Route) -> tuple[dict[str, Abilities], dict[str, str]]:
        """The models that a route's harness may call, its own first, and the aliases among them.

        Both are empty where the harness's built-in list is right.
        """
        if not (route.upstream and route.model) or route.acp:
            return {}, {}
        upstream = self.upstreams[route.upstream]
        own = route.model.removeprefix(f"{upstream.name}/") if route.provider == "pi" else route.model
        at_home = upstream.built_in if route.provider == "pi" else upstream.vendor == _HOMES[route.provider]
        # Claude Code picks its subagents' models by alias, so it must know which of them `models` leaves.
        narrowed = route.provider == "claude" and self._providers["claude"].models is not None
        if at_home and upstream.is_plain(own) and not narrowed:
            return {}, {}
        # An upstream with no list, which does not use its vendor's names, is known to have only the thread's model.
        unlisted = upstream.open and not upstream.discovered
        others = [] if unlisted or route.provider == "pi" else upstream.featured()
        others = [model for model in others if self._in_scope(route.provider, upstream, model)]
        models = {model: upstream.abilities(model) for model in (own, *others)}
        return models, {alias: model for alias, model in upstream.aliases.items() if model in models}

    def canonical(self, name: str) -> str:
        """Any model's name or alias as `upstream/model`."""
        reach = self._reach("pi")
        if found := _find(reach, name.strip()):
            return f"{found[0].name}/{found[1]}"
        raise self._no_model("pi", name, reach)

    def route_for(self, canonical: str, provider: str | None, *, need_key: bool = True) -> Route:
        """The route to a canonical model: on `provider`, or else on the harness that is made for it."""
        upstream = canonical.partition("/")[0]
        if provider is None:
            native = (
                name
                for name, home in _HOMES.items()
                if upstream in (home, self._reach(name)[0].name) and _find(self._reach(name), canonical)
            )
            provider = next(native, "pi")
        return self.resolve(provider, canonical, need_key=need_key)

    def _reach(self, provider: str) -> list[Upstream]:
        """The upstreams that a provider can call, in the order in which a bare model name is looked up."""
        if provider in _MODELLESS:
            return []
        if provider not in self._providers:
            raise Invalid("unknown_provider", _unknown("provider", provider, [*self._providers, *_MODELLESS]))
        home = self._providers[provider].upstream or _HOMES.get(provider)
        if provider == "pi":
            return sorted(self.upstreams.values(), key=lambda each: (each.name != home, not each.configured))
        return [self.upstreams[home]] if home else []

    def _default(self, provider: str, reach: list[Upstream]) -> str | None:
        offered = [_spell(provider, *each) for each in self._offered(provider, reach)]
        # On an upstream with many vendors' models, Claude Code and Codex start from their own vendor's.
        own = [name for name in offered if {"claude": "claude", "codex": "gpt"}.get(provider, "") in name]
        return next(iter(own or offered), None)

    def _offered(self, provider: str, reach: list[Upstream]) -> list[tuple[Upstream, str]]:
        """The models in the provider's scope, those that its configuration names first."""
        if not reach:
            return []
        config = self._providers[provider]
        named = filter(None, (_find(reach, name) for name in [config.model, *(config.models or [])] if name))
        known = ((upstream, model) for upstream in reach for model in upstream.ids())
        return [each for each in dict.fromkeys([*named, *known]) if self._in_scope(provider, *each)]

    def may_call(self, provider: str, upstream: Upstream, model: str) -> bool:
        """Whether `models` lets a provider's thread call this model. A shell may call what any provider may."""
        names = [provider] if provider in self._providers else list(self._providers)
        return any(
            (name == provider or upstream in self._reach(name)) and self._in_scope(name, upstream, model)
            for name in names
        )

    def _in_scope(self, provider: str, upstream: Upstream, model: str) -> bool:
        scope = self._providers[provider].models
        if scope is None:
            return True
        aliases = [alias for alias, target in upstream.aliases.items() if target == family(model)]
        names = [prefix + name for name in (model, family(model), *aliases) for prefix in ("", f"{upstream.name}/")]
        return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in scope)

    def _no_model(self, provider: str, name: str, reach: list[Upstream], scoped: bool = False) -> Invalid:
        more = f"`sandboxd provider models {provider} WORD` searches the list"
        if scoped:
            allowed = ", ".join(self._providers[provider].models or [])
            return Invalid("unknown_model", f"[providers.{provider}] models does not allow {name!r}, only {allowed}")
        if elsewhere := _find([each for each in self.upstreams.values() if not each.open], name):
            upstream, model = elsewhere
            if upstream.name != "openrouter" or name.startswith("openrouter/"):
                other = self.route_for(f"{upstream.name}/{model}", None, need_key=False)
                if other.provider != provider:
                    fix = f"use --provider {other.provider} --model {other.model}"
                    return Invalid("unknown_model", f"{provider} cannot run {name!r}; {fix}, or another model: {more}")
        names = [_spell(provider, *each) for each in self._offered(provider, reach)]
        names += [alias for upstream in reach for alias in upstream.aliases]
        closest = _closest(name, names) or [model.id for model in self.models(provider)][:5]
        return Invalid(
            "unknown_model",
            f"{provider} has no model {name[:80]!r}; the closest are {', '.join(closest)}. {more}, and an "
            "administrator adds a model under [upstreams.NAME] models",
        )


def _spell(provider: str, upstream: Upstream, model: str) -> str:
    return f"{upstream.name}/{model}" if provider == "pi" else model


def _find(reach: list[Upstream], name: str) -> tuple[Upstream, str] | None:
    """The upstream and id that `model` or `upstream/model` stands for."""
    prefix, _, rest = name.partition("/")
    if rest and (named := [upstream for upstream in reach if upstream.name == prefix.lower()]):
        reach, name = named, rest
    for upstream in reach:
        # A definition's `anthropic/claude-...` also holds where the harness is mapped to a proxy for that vendor.
        proxied = len(reach) == 1 and not upstream.built_in and upstream.vendor == prefix and rest
        if model := upstream.find(name) or (proxied and upstream.find(rest)):
            return upstream, model
    if reach[0].open and MODEL_ID.fullmatch(name) and (len(reach) == 1 or "/" not in name):
        return reach[0], rest if proxied else name
    return None


def _closest(name: str, names: Iterable[str]) -> list[str]:
    name = name.lower()[:80]

    def likeness(other: str) -> float:
        spellings = {other.lower(), other.lower().rpartition("/")[2]}
        return max(difflib.SequenceMatcher(None, name, each).ratio() + 0.3 * (name in each) for each in spellings)

    scores = {other: likeness(other) for other in names}
    return sorted((other for other in scores if scores[other] >= 0.6), key=lambda other: -scores[other])[:5]


def _unknown(kind: str, name: str, names: Iterable[str]) -> str:
    near = _closest(name, names)
    hint = f" did you mean {near[0]!r}? The" if near else " the"
    return f"there is no {kind} {name[:80]!r};{hint} {kind}s are {', '.join(names)}"
