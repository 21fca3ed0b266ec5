import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import ValidationError

from sandboxd.config import Config
from sandboxd.errors import Invalid
from sandboxd.models.catalog import Catalog
from sandboxd.models.prices import Usage, bundled
from sandboxd.models.upstreams import VENDORS, same_model

pytestmark = pytest.mark.usefixtures("environment")

KEYED = {name: {"api_key_env": f"{name.upper()}_API_KEY"} for name in VENDORS}
PROXY = {"protocol": "anthropic", "base_url": "http://llm.example.test"}
BEDROCK = "us.anthropic.claude-sonnet-4-6"


def catalog(upstreams=KEYED, **providers):
    return Catalog(Config.model_validate({"upstreams": upstreams, "providers": providers}))


@pytest.mark.parametrize(
    ("provider", "name", "model", "upstream"),
    [
        ("claude", None, "claude-sonnet-5-6", "anthropic"),
        ("claude", " Opus ", "claude-opus-5-6", "anthropic"),
        ("claude", "sonnet[1m]", "claude-sonnet-5-6[1m]", "anthropic"),
        ("claude", "anthropic/claude-sonnet-4-6", "claude-sonnet-4-6", "anthropic"),
        ("claude", "claude-sonnet-4-5-20250929", "claude-sonnet-4-5-20250929", "anthropic"),
        ("codex", "gpt-6.2-sol", "gpt-6.2-sol", "openai"),
        ("claude", "claude-sonnet-4-20250514", "claude-sonnet-4-20250514", "anthropic"),
        ("codex", "gpt-5.2-codex", "gpt-5.2-codex", "openai"),
        ("codex", "codex-auto-review", "codex-auto-review", "openai"),
        ("pi", "haiku", "anthropic/claude-haiku-5-5", "anthropic"),
        ("pi", "gpt-6.2-sol", "openai/gpt-6.2-sol", "openai"),
        ("pi", "deepseek/deepseek-v4-pro", "openrouter/deepseek/deepseek-v4-pro", "openrouter"),
        ("pi", "openrouter/deepseek/deepseek-v4-pro:nitro", "openrouter/deepseek/deepseek-v4-pro:nitro", "openrouter"),
        ("shell", None, None, None),
    ],
)
def test_resolve(provider, name, model, upstream):
    route = catalog().resolve(provider, name)
    assert (route.model, route.upstream) == (model, upstream)
    assert catalog().resolve(provider, route.model) == route


@pytest.mark.parametrize(
    ("provider", "name", "says"),
    [
        ("claude", "claude-sonet-4-6", "closest are claude-sonnet-4-6"),
        ("claude", "zzz", "closest are claude-sonnet-5-6"),
        ("codex", "sonnet", "--provider claude --model claude-sonnet-5-6"),
        ("pi", "openrouter/deepseek/v4-pro", "closest are openrouter/deepseek/deepseek-v4-pro"),
        ("pi", "--help", "not a model's name"),
        ("cloude", None, "did you mean 'claude'"),
        ("shell", "sonnet", "runs no model"),
    ],
)
def test_a_miss_names_the_fix(provider, name, says):
    with pytest.raises(Invalid, match=says):
        catalog().resolve(provider, name)


def test_only_named_keys_are_read(monkeypatch):
    with pytest.raises(Invalid, match=r'\[upstreams.anthropic\] with api_key_env = "ANTHROPIC_API_KEY"'):
        catalog({}).default_provider()
    assert catalog({}).resolve("claude", "opus", need_key=False).model == "claude-opus-5-6"
    assert catalog({}).resolve("pi", "google/gemini-4-argon", need_key=False).model == "google/gemini-4-argon"
    only = catalog({"openrouter": KEYED["openrouter"]})
    assert only.default_provider() == "pi"
    assert [each.name for each in only.providers() if each.available] == ["pi", "shell", "external"]
    assert {model.upstream for model in only.models("pi")} == {"openrouter"}
    assert only.resolve("pi", "sonnet").model == "openrouter/anthropic/claude-sonnet-5.6"
    monkeypatch.delenv("OPENROUTER_API_KEY")
    with pytest.raises(Invalid, match="OPENROUTER_API_KEY, which is empty or not set"):
        only.default_provider()


def test_lists_are_brief_priced_and_searchable():
    first, *rest = catalog().models("claude")
    assert (first.default, first.aliases, first.input_price, first.output_price) == (True, ["sonnet"], 2, 10)
    assert "xhigh" in first.thinking and len(rest) == 3
    assert [model.id for model in catalog().models("claude", "sonet")] == ["claude-sonnet-5-6"]
    everyone = catalog().models("pi")
    assert len(everyone) < 20 and not any(model.estimated for model in everyone)
    assert "openrouter/deepseek/deepseek-v4-flash" in [model.id for model in catalog().models("pi", "DeepSeek")]


def test_a_harness_mapped_to_a_named_upstream():
    models = {BEDROCK: {}, "house": {"input": 1, "output": 2, "aliases": ["cheap"], "thinking": ["low"]}, "new": {}}
    own = catalog({"own": PROXY | {"models": models}}, claude={"upstream": "own", "model": "cheap"})
    listed = [(model.id, model.input_price, model.estimated) for model in own.models("claude")]
    assert listed == [("house", 1, False), (BEDROCK, 3, True), ("new", 15, True)]
    assert own.resolve("claude", "sonnet").model == BEDROCK
    assert own.resolve("pi", "cheap").upstreams == {"own": "anthropic"}
    assert (own.canonical("cheap"), own.thinking("own/house")) == ("own/house", ["low"])
    assert own.route_for("own/house", None).provider == "claude"
    with pytest.raises(Invalid, match="no model 'hose'; the closest are house"):
        own.resolve("claude", "hose")


def test_an_upstream_that_lists_no_models_takes_any():
    own = catalog({"own": PROXY}, claude={"upstream": "own"})
    assert [own.resolve("claude", name).model for name in ("opus", "team/fast", "own/x")] == [
        "claude-opus-5-6",
        "team/fast",
        "x",
    ]
    route = own.route_for("anthropic/claude-sonnet-4-6", None)
    assert (route.provider, route.upstream, route.model) == ("claude", "own", "claude-sonnet-4-6")
    assert own.resolve("pi", "own/anthropic/claude-x").model == "own/anthropic/claude-x"


def test_canonical_names_choose_their_harness():
    names = ["sonnet", "gpt-6.2-sol", "deepseek/deepseek-v4-pro"]
    assert [catalog().route_for(catalog().canonical(name), None).provider for name in names] == [
        "claude",
        "codex",
        "pi",
    ]
    assert catalog().route_for("openai/gpt-6.2-sol", "pi").model == "openai/gpt-6.2-sol"


def test_a_scoped_list():
    scoped = catalog(claude={"models": ["haiku", "claude-opus-4-*"]})
    assert scoped.resolve("claude", None).model == "claude-haiku-5-5"
    assert scoped.registry() == scoped.models("claude")
    assert all("haiku" in model.id or "opus-4" in model.id for model in scoped.registry())
    assert scoped.resolve("claude", "claude-opus-4-6")
    with pytest.raises(Invalid, match="does not allow 'sonnet'"):
        scoped.resolve("claude", "sonnet")
    assert len(catalog().registry()) > 500


def test_an_acp_agent():
    agents = catalog(
        open={"command": ["opencode", "acp"], "env": {"A": "{token}"}, "upstream": "openai"}, bare={"command": ["x"]}
    )
    route = agents.resolve("open", None)
    assert (route.model, route.acp) == ("gpt-6.2-sol", {"command": ["opencode", "acp"], "env": {"A": "{token}"}})
    assert (agents.resolve("bare", "its/own").model, agents.models("bare")) == ("its/own", [])


@pytest.mark.parametrize(
    ("upstreams", "providers", "says"),
    [
        ({"antropic": {}}, {}, "needs `protocol` and `base_url`"),
        ({"A/b": PROXY}, {}, "lower-case"),
        ({"own": PROXY}, {"codex": {"upstream": "own"}}, "protocol openai"),
        ({"own": PROXY}, {"claude": {"upstream": "owm"}}, "did you mean 'own'"),
        ({}, {"claud": {"model": "opus"}}, "name one of claude"),
        ({}, {"claude": {"model": "opos"}}, "closest are opus"),
        ({}, {"claude": {"models": ["haiku", "sonet"]}}, "closest are sonnet"),
        ({"openai": {"api_key_env": "sk-pasted"}}, {}, "name of an environment variable"),
        ({"own": PROXY | {"models": {"m": {"input": 1}}}}, {}, "both `input` and `output`"),
        ({"own": PROXY | {"headers": {"a b": "c"}}}, {}, "not a valid header"),
    ],
)
def test_a_bad_configuration_is_refused_at_the_start(upstreams, providers, says):
    with pytest.raises((Invalid, ValidationError), match=says):
        catalog(upstreams, **providers)


async def test_refresh_reads_every_page_and_survives_a_failure(rig):
    async def lists(request):
        if request.path.startswith("/api"):
            return web.json_response({"data": [{"id": "a/new", "pricing": {"prompt": "0.000002", "completion": "0"}}]})
        if "x-api-key" not in request.headers:
            return web.Response(status=500)
        after = request.query.get("after_id")
        return web.json_response({"data": [{"id": f"{after or 'claude-next'}-1"}], "has_more": not after})

    url = f"http://127.0.0.1:{await rig.serve(lists)}"
    own = catalog({name: KEYED[name] | {"base_url": url + "/api" * (name == "openrouter")} for name in KEYED})
    assert await own.refresh() == {"openai": "openai answered 500 for its models"}
    assert [model.id for model in own.models("claude", "next")] == ["claude-next-1", "claude-next-1-1"]
    (new,) = own.models("pi", "openrouter/a/new")
    assert (new.input_price, new.output_price, new.estimated) == (2, 0, False)


def test_costs_agree_with_genai_prices():
    import genai_prices

    for upstream in ("anthropic", "openai"):
        for model in VENDORS[upstream].featured:
            for tokens in (5000, 100_000, 100_001, 300_000):
                usage = genai_prices.Usage(
                    input_tokens=tokens, output_tokens=70, cache_read_tokens=900, cache_write_tokens=80
                )
                theirs = genai_prices.calc_price(usage, model, provider_id=upstream).total_price
                assert bundled(upstream)[model].price.cost(Usage(tokens, 70, 900, 80)) == pytest.approx(float(theirs))


def test_the_catalog_loads_no_heavy_library():
    code = (
        "import sys; from sandboxd.config import Config; from sandboxd.models.catalog import Catalog;"
        "Catalog(Config()).models('pi'); assert not {'genai_prices', 'aiohttp'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("page", ["models.md", "network.md"])
def test_the_docs_examples_are_valid(page):
    examples = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.S)
    assert [Catalog(Config.model_validate(tomllib.loads(example))) for example in examples]


@pytest.mark.parametrize(
    ("entry", "called", "same"),
    [
        ("claude-sonnet-5-6[1m]", "claude-sonnet-5-6", True),
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001", True),
        ("openrouter/deepseek/deepseek-v4-pro:nitro", "deepseek/deepseek-v4-pro:nitro", True),
        ("team-claude", "claude", False),
        (None, "claude-haiku-4-5", False),
    ],
)
def test_a_threads_model_is_known_under_its_name_on_the_wire(entry, called, same):
    assert same_model(entry, called) == same


@pytest.mark.parametrize(
    ("upstream", "name", "like", "aliases"),
    [
        ("anthropic", "sonnet[1m]", None, {}),
        ("proxy", "claude-sonnet-5-6", None, {}),
        ("proxy", BEDROCK, "anthropic/claude-sonnet-4-6", {"haiku": None}),
        ("proxy", "claude-haiku-4-5@20251001", "anthropic/claude-haiku-4-5", {"haiku": None}),
        ("openrouter", "opus", "openrouter/anthropic/claude-opus-5.6", {"haiku": "anthropic/claude-haiku-5.5"}),
    ],
)
def test_what_a_harness_is_told_of_its_upstreams_models(upstream, name, like, aliases):
    known = catalog(KEYED | {"proxy": PROXY}, claude={"upstream": upstream})
    route = known.resolve("claude", name)
    models, found = known.served(route)
    assert models.get(route.model) == (like and {"like": like})
    assert {alias: found.get(alias) for alias in aliases} == aliases


def test_a_model_cannot_be_like_an_unknown_one():
    with pytest.raises(Invalid, match="team is like 'claude-nothing', which is unknown"):
        catalog({"proxy": PROXY | {"models": {"team": {"like": "claude-nothing"}}}})
