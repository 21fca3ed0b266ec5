"""What a model request may hold, and what is reserved for it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxd.config import Config
from sandboxd.errors import Forbidden, Invalid, Problem
from sandboxd.gateway import estimates, model_request
from sandboxd.gateway.base import Caller
from sandboxd.gateway.counted_input import Conversation
from sandboxd.models.catalog import Catalog

URL, INLINE = "https://outside.example.test/a?secret", "data:image/png;base64,AAAA"
MESSAGES, RESPONSES, CHAT = "messages", "responses", "chat/completions"
SIBLINGS = {MESSAGES: [MESSAGES, "messages/count_tokens"], RESPONSES: [RESPONSES, "responses/compact"], CHAT: [CHAT]}


def read(endpoint, body, *, upstream="openrouter", web=False, provider="shell", **config):
    catalog = Catalog(Config.model_validate(config))
    data = bytearray(body if isinstance(body, bytes) else json.dumps({"model": "m"} | body).encode())
    caller, upstream = Caller("t", 1, 1, project="shop", web_tools=web), catalog.upstreams[upstream]
    asked = model_request.read(
        upstream, endpoint, data, caller, lambda name: catalog.may_call(provider, upstream, name)
    )
    return asked, estimates.most_cost(upstream, asked, estimates.most_input(asked, Conversation()))


def said(*blocks, key="messages"):
    return {key: [{"role": "user", "content": list(blocks)}]}


def given_as(*items):
    return {"input": list(items)}


def image(**source):
    return {"type": "image", "source": source}


def added(tool):
    return said({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}})


WEB = [
    (MESSAGES, {"tools": [{"type": "web_fetch_20260209", "name": "web_fetch"}]}),
    (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    (MESSAGES, added({"type": "web_fetch_20250910", "name": "web_fetch"})),
    (MESSAGES, said(image(type="url", url=URL))),
    (MESSAGES, said(image(type="base64", data=URL))),
    (MESSAGES, said({"type": "tool_result", "content": [image(type="url", url=URL)]})),
    (MESSAGES, said({"type": "document", "source": {"type": "content", "content": [image(type="url", url=URL)]}})),
    (MESSAGES, {"system": [image(type="url", url=URL)]}),
    (MESSAGES, {"plugins": [{"id": "web"}]}),
    (MESSAGES, {"fallbacks": [{"model": "a/b:online"}]}),
    (RESPONSES, {"tools": [{"type": "web_search"}]}),
    (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "web_search_preview_2025_03_11"}]}]}),
    (RESPONSES, {"tool_choice": {"type": "web_search_preview"}}),
    (RESPONSES, given_as({"type": "additional_tools", "tools": [{"type": "web_search"}]})),
    (RESPONSES, given_as({"type": "configuration_update", "tools": {"add": [{"type": "web_search"}]}})),
    (RESPONSES, said({"type": "input_image", "image_url": URL}, key="input")),
    (RESPONSES, said({"type": "input_file", "file_url": URL}, key="input")),
    (RESPONSES, given_as({"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]})),
    (RESPONSES, {"model": "o3-deep-research"}),
    (CHAT, said({"type": "image_url", "image_url": {"url": URL}})),
    (CHAT, said({"type": "image_url", "image_url": f"data:,{URL}"})),
    (CHAT, said({"type": "text", "Image_URL": {"URL": URL}})),
    (CHAT, said({"type": "file", "file": {"file_data": URL}})),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"tools": [{"type": "openrouter:web_fetch"}]}),
    (CHAT, {"model": "a/b:online"}),
    (CHAT, {"models": ["a/b", "perplexity/sonar"]}),
    (CHAT, {"model": "gpt-5-search-api"}),
]
UNLISTED = [
    (MESSAGES, {"mcp_servers": [{"type": "url", "url": URL}]}, "mcp_servers"),
    (MESSAGES, {"container": "container_1"}, "container"),
    (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
    (MESSAGES, {"tools": [{"type": "code_execution_20260521"}]}, "code_execution"),
    (MESSAGES, {"tools": [{"type": "invented_next_year_20280101"}]}, "invented_next_year"),
    (MESSAGES, {"fallbacks": [{"model": "m", "api_base": URL}]}, "api_base"),
    (MESSAGES, said(image(type="base64", file_id="file_1")), "file_id"),
    (MESSAGES, said({"type": "document", "source": {"type": "file"}}), "file"),
    (MESSAGES, said({"type": "container_upload"}), "container_upload"),
    (MESSAGES, said({"type": "text", "TYPE": "image"}), "TYPE"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
    (RESPONSES, {"conversation": "conv_1"}, "conversation"),
    (RESPONSES, {"prompt": {"id": "pmpt_1"}}, "prompt"),
    (RESPONSES, {"tools": [{"type": "mcp", "server_url": INLINE}]}, "mcp"),
    (RESPONSES, {"tools": [{"type": "file_search"}]}, "file_search"),
    (RESPONSES, {"tools": [{"type": "code_interpreter"}]}, "code_interpreter"),
    (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "container_auto"),
    (RESPONSES, given_as({"type": "item_reference", "id": "msg_1"}), "item_reference"),
    (RESPONSES, given_as({"id": "msg_1"}), "item_reference"),
    (RESPONSES, given_as({"type": "image_generation_call", "id": "ig_1"}), "item_reference"),
    (RESPONSES, said({"type": "input_image", "file_id": "file_1"}, key="input"), "file_id"),
    (CHAT, said({"type": "file", "file": {"file_id": "file_1"}}), "file_id"),
    (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}, "audio"),
    (CHAT, {"tools": [{"googleSearch": {}}]}, "googleSearch"),
    (CHAT, {"tools": [{"type": "function", "urlContext": {}}]}, "urlContext"),
    (RESPONSES, {"tools": [{"type": "custom", "codeExecution": ""}]}, "codeExecution"),
    (CHAT, {"plugins": [{"id": "web"}, {"id": "fusion"}]}, "plugins"),
    (CHAT, {"preset": "mine"}, "preset"),
    (CHAT, {"model": "a/b@preset/mine"}, "a/b@preset/mine"),
    (CHAT, {"Tools": [{"type": "function"}]}, "Tools"),
    (CHAT, {"api_base": URL}, "api_base"),
]
LOOKALIKE = {"type": "mcp", "file_id": "f", "url": URL, "source": {"type": "url"}, "Content": [{"id": "x"}]}
HARMLESS = [
    (MESSAGES, said({"type": "tool_use", "input": LOOKALIKE}, {"type": "text", "text": URL})),
    (MESSAGES, {"tools": [{"name": "web_fetch", "input_schema": LOOKALIKE}], "container": None, "mcp_servers": []}),
    (MESSAGES, said(image(type="base64", data="AAAA"), {"type": "document", "source": {"type": "text", "data": URL}})),
    (MESSAGES, said({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": URL}]})),
    (MESSAGES, added({"name": "draw", "input_schema": LOOKALIKE})),
    (RESPONSES, said({"type": "input_image", "image_url": INLINE, "file_id": None}, key="input")),
    (RESPONSES, said({"type": "output_text", "annotations": [{"url": URL}]}, key="input")),
    (RESPONSES, given_as({"type": "local_shell_call", "action": {"env": {"DATABASE_URL": URL}}})),
    (RESPONSES, given_as({"type": "reasoning", "id": "rs_1", "encrypted_content": "AAAA"})),
    (RESPONSES, {"input": URL, "background": False, "text": {"format": {"schema": LOOKALIKE}}}),
    (CHAT, {"tools": [{"type": "function", "function": {"parameters": LOOKALIKE}}]}),
    (CHAT, said({"type": "image_url", "image_url": {"url": INLINE}})),
]


@pytest.mark.parametrize(("api", "body"), WEB)
def test_reaching_the_web_needs_the_projects_setting(api, body):
    for endpoint in SIBLINGS[api]:
        with pytest.raises(Forbidden, match="sandboxd project set shop --web-tools"):
            read(endpoint, body)
        read(endpoint, body, web=True)


@pytest.mark.parametrize(("api", "body", "name"), UNLISTED)
def test_anything_unlisted_needs_the_administrators_setting(api, body, name):
    for endpoint in SIBLINGS[api]:
        with pytest.raises(Forbidden, match=rf"'{name}'.*`allow` under \[upstreams.openrouter\]"):
            read(endpoint, body, web=True)
        read(endpoint, body, upstreams={"openrouter": {"allow": [name]}})


@pytest.mark.parametrize(("api", "body"), HARMLESS)
def test_a_conversations_own_text_and_json_pass_unchanged(api, body):
    assert read(api, body, upstream="openai")[0].body == json.dumps({"model": "m"} | body).encode()


@pytest.mark.parametrize(
    "body",
    [
        b'{"model": "m", "tools": [{"type": "web_search"}], "tools": []}',
        b'{"model": "m", "tools": [{"type": "web_search", "t\\u0079pe": "function"}]}',
    ],
)
def test_a_repeated_key_is_refused(body):
    with pytest.raises(Invalid, match=r"the key '(tools|type)' twice"):
        read(RESPONSES, body)


def test_reasoning_is_never_filled_in_from_the_vendors_store():
    asked, _ = read(RESPONSES, given_as({"type": "reasoning", "id": "rs_1", "summary": []}), upstream="openai")
    assert json.loads(asked.body)["input"] == [{"type": "reasoning", "summary": []}]


def test_a_providers_models_hold_for_its_calls_and_for_a_shell():
    scoped = {"claude": {"models": ["sonnet", "haiku"]}, "pi": {"models": ["anthropic/claude-sonnet-5-6"]}}
    for provider in ("claude", "shell"):
        options = {"upstream": "anthropic", "provider": provider, "providers": scoped}
        with pytest.raises(Forbidden, match="claude-opus-5-6"):
            read(MESSAGES, {"model": "claude-opus-5-6"}, **options)
        fallbacks = [{"model": "claude-opus-5-6"}, {"model": "claude-haiku-5-5"}]
        asked, _ = read(MESSAGES, {"model": "claude-sonnet-5-6", "fallbacks": fallbacks}, **options)
        assert json.loads(asked.body)["fallbacks"] == fallbacks[1:]


SONNET, SOL = {"model": "claude-sonnet-5-6", "max_tokens": 10_000}, {"model": "gpt-6.2-sol"}


@pytest.mark.parametrize(
    ("endpoint", "body", "may_cost"),
    [
        (MESSAGES, SONNET, 0.11),
        (MESSAGES, SONNET | {"max_tokens": "10"}, 1.41),
        (MESSAGES, SONNET | {"model": "claude-opus-5-6", "speed": "fast"}, 0.44),
        (MESSAGES, SONNET | {"fallbacks": [{"model": "claude-opus-5", "max_tokens": 20_000}]}, 0.66),
        (MESSAGES, SONNET | {"context_management": {"edits": [{"type": "compact_20260112"}]}}, 0.22),
        (MESSAGES, SONNET | {"system": "z" * 100_000}, 0.385),
        (MESSAGES, SONNET | {"system": "z" * 100_000, "cache_control": {"ttl": "1h"}}, 0.55),
        (MESSAGES, SONNET | said(image(type="base64", data="A" * 3_000_000)), 0.14),
        (MESSAGES, SONNET | said({"type": "document", "source": {"type": "base64", "data": "AAAA"}}), 2.86),
        (MESSAGES, SONNET | {"tools": [{"type": "web_search_20250305", "max_uses": 2}]}, 0.49),
        (RESPONSES, SOL, 1.28),
        (RESPONSES, SOL | {"service_tier": "ultrafast"}, 3.84),
        (RESPONSES, SOL | {"input": "7" * 400_000}, 3.92),
        (RESPONSES, SOL | {"input": "q z " * 100_000}, 3.92),
        (CHAT, SOL | {"max_tokens": 1, "max_completion_tokens": 1000, "n": 50}, 0.5),
    ],
)
def test_what_is_reserved_covers_all_that_the_request_asks_for(endpoint, body, may_cost):
    _, usd = read(endpoint, body, upstream="anthropic" if endpoint == MESSAGES else "openai", web=True)
    assert may_cost <= usd < may_cost + 0.02


_KEYS = """
model messages input tools tool_choice fallbacks models plugins n max_tokens type role content source url id max_uses
stream stream_options speed add ttl
"""
_NAMES = st.sampled_from(_KEYS.split())
_WORDS = st.sampled_from(["m", "web_search", "reasoning", "document", "text", "function", URL, ""])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=4),
)


@given(st.sampled_from([MESSAGES, RESPONSES, CHAT]), st.dictionaries(_NAMES, _JSON, max_size=3), st.booleans())
def test_any_json_is_refused_in_words_or_has_a_price(endpoint, body, web):
    try:
        _, usd = read(endpoint, body, upstream="openai", web=web)
    except Problem as problem:
        assert problem.status in (400, 403, 422)
    else:
        assert 0 < usd < float("inf")


def test_a_call_with_no_limit_reserves_its_models_own_maximum():
    kimi = {"model": "moonshotai/kimi-k2.7-code"}
    assert read(CHAT, kimi)[1] == pytest.approx(read(CHAT, kimi | {"max_tokens": 235_929})[1], abs=0.001)
    own = {"openrouter": {"models": {"m": {"input": 0, "output": 1, "output_tokens": 500_000}}}}
    assert read(CHAT, {}, upstreams=own)[1] == pytest.approx(0.5)


def test_claude_code_is_offered_only_the_models_that_it_may_call():
    catalog = Catalog(Config.model_validate({"providers": {"claude": {"models": ["opus", "sonnet"]}}}))
    _, aliases = catalog.served(catalog.resolve("claude", "opus", need_key=False))
    assert aliases == {"opus": "claude-opus-5-6", "sonnet": "claude-sonnet-5-6"}
