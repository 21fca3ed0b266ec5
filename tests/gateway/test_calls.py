"""Model calls through the gateway."""

import asyncio
import json
import zlib

import aiohttp
import pytest
from aiohttp import web

from sandboxd.errors import Conflict, Unavailable
from sandboxd.rules.call_failures import classify
from tests.gateway.rig import TOKEN, certificate
from tests.support.model import KEYS

CLAUDE = {"model": "claude-sonnet-4-6", "stream": True}
MESSAGES = "anthropic/v1/messages"
START = {
    "type": "message_start",
    "message": {
        "model": "claude-sonnet-4-6",
        "usage": {
            "input_tokens": 100,
            "output_tokens": 1,
            "cache_read_input_tokens": 1000,
            "cache_creation_input_tokens": 300,
            "cache_creation": {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100},
        },
    },
}
TEXT = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x" * 400}}
END = [
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}},
    {"type": "message_stop"},
]
USED = {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 400}}
CHAT_USED = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
CHAT_TEXT = {"choices": [{"delta": {"content": "x" * 40}, "finish_reason": "stop"}]}


def sse(*events):
    return "".join(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in events).encode()


class Vendor:
    """Answers with `reply`: a response, or bytes of a stream, after which it hangs if `hang` is set."""

    def __init__(self):
        self.reply = sse(START, TEXT, *END)
        self.hang = False
        self.requests = []
        self.asked, self.left = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.requests.append((request, await request.content.read()))
        self.asked.set()
        if isinstance(self.reply, web.Response):
            return self.reply
        response = web.StreamResponse(
            headers={"content-type": "text/event-stream", "set-cookie": "a=b", "request-id": "r"}
        )
        try:
            if self.reply:
                await response.prepare(request)
                await response.write(self.reply)
            if self.hang:
                await asyncio.Event().wait()
        finally:
            self.left.set()
        return response


@pytest.fixture
async def vendor(rig):
    vendor = Vendor()
    vendor.url = f"http://127.0.0.1:{await rig.serve(vendor)}"
    paths = {"anthropic": "", "openai": "/v1", "openrouter": "/api/v1/"}
    await rig.start(
        upstreams={
            name: {"base_url": vendor.url + paths[name], "api_key_env": f"{name.upper()}_API_KEY"} for name in KEYS
        }
    )
    return vendor


async def test_a_stream_passes_unchanged_with_the_real_key_and_is_recorded_before_it_ends(rig, vendor):
    vendor.hang = True
    headers = {"anthropic_beta": "b1", "cookie": "c", "openai_organization": "other", "authorization": "Bearer x"}
    async with rig.post(f"{MESSAGES}?beta=true&key=mine", CLAUDE, **headers) as reply:
        assert await reply.content.readexactly(len(vendor.reply)) == vendor.reply
        call = rig.notes.calls.get_nowait()
    assert reply.headers["request-id"] == "r" and "set-cookie" not in reply.headers
    request, body = vendor.requests[0]
    assert (request.path_qs, json.loads(body)) == ("/v1/messages?beta=true", CLAUDE)
    assert (request.headers["x-api-key"], request.headers["anthropic-beta"]) == (KEYS["anthropic"], "b1")
    assert not {"cookie", "openai-organization", "authorization"} & set(map(str.lower, request.headers))
    assert (call.input_tokens, call.cache_read_tokens, call.cache_write_tokens, call.output_tokens) == (
        1400,
        1000,
        300,
        50,
    )
    assert call.cost_usd == pytest.approx((100 * 3 + 1000 * 0.3 + 200 * 3.75 + 100 * 6 + 50 * 15) / 1e6)
    assert (call.estimated, call.cut, call.failure, call.http_status) == (False, False, None, 200)
    await vendor.left.wait()
    await rig.gateway.close()
    assert rig.notes.calls.empty()


@pytest.mark.parametrize(
    ("path", "model", "reply", "arrives", "cost", "estimated"),
    [
        (
            "openai/v1/responses",
            "gpt-6.2-sol",
            [{"type": "response.completed", "response": {"usage": USED}}],
            "/v1/responses",
            2240,
            False,
        ),
        (
            "openai/v1/responses",
            "gpt-6.2-sol",
            {"usage": USED, "service_tier": "priority", "error": None},
            "/v1/responses",
            4480,
            False,
        ),
        ("openai/v1/responses", "gpt-new", {"usage": USED}, "/v1/responses", 17100, True),
        (
            "openai/v1/chat/completions",
            "gpt-6.2-sol",
            [CHAT_TEXT, {"choices": [], "usage": CHAT_USED}, "[DONE]"],
            "/v1/chat/completions",
            2240,
            False,
        ),
        (
            "openrouter/api/v1/chat/completions",
            "a/b",
            [CHAT_TEXT, {"usage": CHAT_USED | {"cost": 0.5}}, "[DONE]"],
            "/api/v1/chat/completions",
            500000,
            False,
        ),
        (
            "openrouter/api/v1/v1/messages",
            "anthropic/claude-sonnet-4.6",
            {"usage": {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100}},
            "/api/v1/messages",
            3420,
            False,
        ),
    ],
)
async def test_usage_and_cost_in_each_api(rig, vendor, path, model, reply, arrives, cost, estimated):
    vendor.reply = sse(*reply) if isinstance(reply, list) else web.json_response(reply)
    async with rig.post(path, {"model": model}, x_api_key="", authorization=f"Bearer {TOKEN}") as answer:
        await answer.read()
    call, (request, _) = rig.notes.calls.get_nowait(), vendor.requests[0]
    assert (request.path, request.headers["authorization"]) == (arrives, f"Bearer {KEYS[path.split('/')[0]]}")
    assert (call.input_tokens, call.cache_read_tokens, call.output_tokens, call.failure) == (1000, 400, 100, None)
    assert (call.cost_usd * 1e6, call.estimated) == (pytest.approx(cost), estimated)


async def test_compactions_and_advisors_are_charged_beside_the_reply(rig, vendor):
    own = {"input_tokens": 23_000, "output_tokens": 1000}
    steps = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 2000, "output_tokens": 100},
        {"type": "message", **own},
    ]
    vendor.reply = sse({"type": "message_delta", "usage": own | {"iterations": steps}}, END[1])
    async with rig.post(MESSAGES, CLAUDE) as reply:
        await reply.read()
    call = await rig.recorded()
    assert (call.input_tokens, call.output_tokens, call.estimated) == (205_000, 4600, False)
    assert call.cost_usd * 1e6 == pytest.approx(203_000 * 3 + 4500 * 15 + 2000 * 1 + 100 * 5)


@pytest.mark.parametrize("options", [None, {"include_usage": False}])
async def test_a_chat_stream_is_asked_for_its_usage(rig, vendor, options):
    vendor.reply = sse(CHAT_TEXT, {"choices": [], "usage": CHAT_USED}, "[DONE]")
    request = {"model": "gpt-6.2-sol", "stream": True, "stream_options": options}
    async with rig.post("openai/v1/chat/completions", request) as reply:
        await reply.read()
    assert json.loads(vendor.requests[0][1]) == request | {"stream_options": {"include_usage": True}}


async def test_a_reply_with_no_usage_is_estimated(rig, vendor):
    vendor.reply = sse(CHAT_TEXT)
    async with rig.post("openai/v1/chat/completions", {"model": "gpt-6.2-sol", "stop": "y" * 4001}) as reply:
        await reply.read()
    call = await rig.recorded()
    assert (call.input_tokens, call.output_tokens, call.estimated, call.cut, call.failure) == (
        1010,
        10,
        True,
        False,
        None,
    )


@pytest.mark.parametrize("by", ["harness", "stop", "shutdown"])
async def test_our_own_cut_ends_the_upstreams_call_and_is_no_failure(rig, vendor, by):
    vendor.reply, vendor.hang = sse(START, TEXT), True
    async with rig.post(MESSAGES, CLAUDE) as reply:
        await reply.content.readexactly(len(vendor.reply))
        rig.gateway.cut(["another"])
        if by == "stop":
            rig.gateway.cut(["t1"])
        elif by == "shutdown":
            await rig.gateway.close()
            assert rig.notes.calls.qsize() == 1
        if by != "harness":
            with pytest.raises(aiohttp.ClientPayloadError):
                await reply.read()
    call = await rig.recorded()
    assert (call.cut, call.estimated, call.failure, call.input_tokens, call.output_tokens) == (
        True,
        True,
        None,
        1400,
        100,
    )
    await vendor.left.wait()


async def test_a_call_cut_before_any_answer_is_not_free(rig, vendor):
    vendor.reply, vendor.hang = b"", True
    asking = asyncio.ensure_future(rig.post(MESSAGES, CLAUDE))
    await vendor.asked.wait()
    asking.cancel()
    call = await rig.recorded()
    assert (call.cut, call.estimated, call.failure, call.cost_usd > 0) == (True, True, None, True)


async def test_a_stream_that_the_upstream_breaks_off_is_an_outage(rig, vendor):
    vendor.reply = sse(START, TEXT)
    async with rig.post(MESSAGES, CLAUDE) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    call = await rig.recorded()
    assert (call.failure, call.cut, call.estimated, call.output_tokens) == ("outage", True, True, 100)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, "overloaded"),
        (
            {"type": "response.failed", "response": {"error": {"code": "insufficient_quota", "message": "No"}}},
            "rate_limit",
        ),
        ({"type": "error", "code": "context_length_exceeded", "message": "Too much"}, "context"),
        ({"error": {"code": 402, "message": "Pay"}, "choices": [{"finish_reason": "error"}]}, "rate_limit"),
        ({"type": "error", "error": {"type": "authentication_error", "message": f"Bad {KEYS['anthropic']}"}}, "auth"),
    ],
)
async def test_an_error_after_a_200(rig, vendor, event, reason):
    vendor.reply = sse(START, event)
    async with rig.post(MESSAGES, CLAUDE) as reply:
        text = await reply.text()
    call = rig.notes.calls.get_nowait()
    assert (call.failure, call.http_status, call.input_tokens) == (reason, 200, 1400)
    assert "error" in text and KEYS["anthropic"] not in text + call.detail


async def test_an_upstreams_error_keeps_its_status_and_loses_the_key(rig, vendor):
    key = KEYS["openai"]
    error = {"error": {"message": f"Slow down, {key}, also known as {key[:7]}*****{key[-4:]}."}}
    vendor.reply = web.json_response(error, status=429, headers={"retry-after": "7"})
    async with rig.post("openai/v1/responses", {"model": "gpt-6.2-sol"}) as reply:
        message = (await reply.json())["error"]["message"]
    call = await rig.recorded()
    assert (reply.status, reply.headers["retry-after"], call.failure, call.cost_usd) == (429, "7", "rate_limit", 0)
    assert message == call.detail and message.startswith("Slow down") and key[-4:] not in message
    assert not call.estimated and not call.cut


@pytest.mark.parametrize("status", [307, 200])
async def test_a_redirect_or_a_web_page_names_base_url(rig, vendor, status):
    vendor.reply = web.Response(status=status, text="<html>", headers={"location": f"{vendor.url}/elsewhere"})
    async with rig.post(MESSAGES, CLAUDE) as reply:
        assert reply.status == 502 and "[upstreams.anthropic] base_url" in await reply.text()
    assert ((await rig.recorded()).failure, len(vendor.requests)) == ("outage", 1)


@pytest.mark.parametrize("fault", ["hangs up", "is silent"])
async def test_an_upstream_that_does_not_answer(rig, fault):
    async def connected(reader, writer):
        await reader.read(-1 if fault == "is silent" else 1)
        writer.close()

    url = f"http://127.0.0.1:{await rig.listen(connected)}"
    await rig.start(upstreams={"own": {"protocol": "anthropic", "base_url": url, "timeout_seconds": 0.1}})
    async with rig.post("own/v1/messages", CLAUDE) as reply:
        assert classify(reply.status, await reply.text()) == "outage"
    call = await rig.recorded()
    assert (call.failure, call.cost_usd) == ("outage", 0)


@pytest.mark.parametrize("path", [MESSAGES, "openai/v1/responses"])
async def test_a_refusal_has_the_vendors_shape_and_its_own_reason(rig, vendor, path):
    rig.notes.problem = Conflict("budget", "this tree has reached its usage limit")
    async with rig.post(path, CLAUDE) as reply:
        body = await reply.json()
    expected = (403, "false", True) if path == MESSAGES else (400, "false", False)
    assert (reply.status, reply.headers["x-should-retry"], "type" in body) == expected
    assert classify(400, body["error"]["message"]) == "budget"
    rig.notes.problem = Unavailable("database", "down")
    async with rig.post(path, CLAUDE) as later, rig.post(path, CLAUDE, x_api_key="wrong") as stranger:
        assert (later.status, stranger.status) == (503, 401)
    assert not vendor.requests and rig.notes.calls.empty()


async def test_a_stop_during_admission_lets_no_call_start(rig, vendor):
    admit = rig.notes.admit

    async def overtaken(*arguments):
        caller = await admit(*arguments)
        rig.notes.problem = Conflict("stopped", "the thread is stopped")
        rig.gateway.cut([caller.thread_id])
        return caller

    rig.notes.admit = overtaken
    async with rig.post(MESSAGES, CLAUDE) as reply:
        assert classify(reply.status, await reply.text()) == "stopped"
    assert not vendor.requests


async def test_only_model_calls_are_forwarded(rig, vendor):
    paths = ["anthropic/v1/messages/batches", "anthropic/v1/responses", "openai/v1/files", "other/v1/messages"]
    for path in [*paths, "openai/v1/responses/%2e%2e/files", "openrouter/api/v1/keys", "anthropic"]:
        async with rig.post(path, CLAUDE) as reply:
            assert reply.status == 404, path
    async with rig.http.get(f"{rig.url}/models/{MESSAGES}", headers={"x-api-key": TOKEN}) as reply:
        assert reply.status == 404
    for body in ([], {}, {"model": 1}, {"model": "a\nb"}, {"model": "gpt-6.2-sol", "background": True}):
        async with rig.post("openai/v1/responses", body) as reply:
            assert reply.status == 400, body
    assert not vendor.requests


async def test_a_request_past_the_limit_is_refused_even_when_compressed(rig, vendor, monkeypatch):
    monkeypatch.setattr("sandboxd.gateway.server.MAX_BODY", 2**20)
    headers = {"x-api-key": TOKEN, "content-encoding": "deflate"}
    async with rig.http.post(
        f"{rig.url}/models/{MESSAGES}", data=zlib.compress(b" " * 2**22), headers=headers
    ) as reply:
        assert classify(reply.status, await reply.text()) == "context"
    async with rig.http.post(
        f"{rig.url}/models/{MESSAGES}", json=CLAUDE, headers={"x-api-key": TOKEN}, expect100=True
    ) as reply:
        assert await reply.read() == vendor.reply


async def test_counting_tokens_is_not_recorded(rig, vendor):
    vendor.reply = web.json_response({"input_tokens": 5})
    async with rig.post(f"{MESSAGES}/count_tokens", CLAUDE) as reply:
        assert await reply.json() == {"input_tokens": 5}
    assert rig.notes.calls.empty()


async def test_git_without_a_project_gets_text_that_it_shows(rig, vendor):
    async with rig.http.get(f"{rig.url}/git/https/example.test/a/b/info/refs") as reply:
        assert (reply.status, reply.content_type) == (403, "text/plain") and "no project" in await reply.text()


async def test_a_named_upstream_with_its_own_headers_prices_and_a_rotating_key(rig, tmp_path, monkeypatch):
    vendor, key = Vendor(), tmp_path / "key"
    monkeypatch.setenv("TEAM_SECRET", "team-secret")
    own = {
        "protocol": "anthropic",
        "base_url": f"http://127.0.0.1:{await rig.serve(vendor)}/llm/v1",
        "api_key_file": key,
        "api_key_header": "Authorization",
        "headers": {"X-Team": "billing", "anthropic-beta": "ours"},
        "headers_env": {"X-Secret": "TEAM_SECRET"},
        "models": {"house": {"input": 1, "output": 2}},
    }
    await rig.start(upstreams={"own": own})
    for saved in (b"first-key\n", b"\xef\xbb\xbfsecond-key\r\n", b"\n"):
        key.write_bytes(saved)
        async with rig.post("own/v1/messages", {"model": "house"}, anthropic_beta="theirs") as reply:
            text = await reply.text()
    assert [request.headers["authorization"] for request, _ in vendor.requests] == [
        "Bearer first-key",
        "Bearer second-key",
    ]
    request = vendor.requests[0][0]
    sent = [request.headers[name] for name in ("x-team", "x-secret", "anthropic-beta")]
    assert (request.path, sent) == ("/llm/v1/messages", ["billing", "team-secret", "ours,theirs"])
    assert (await rig.recorded()).cost_usd == pytest.approx((1400 + 50 * 2) / 1e6)
    assert classify(reply.status, text) == "auth" and str(key) in text


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_companys_proxy_and_ca(rig, tmp_path, monkeypatch, trusted):
    tls, ca = certificate(tmp_path)
    proxy, heads = await rig.company_proxy(await rig.serve(Vendor(), tls))
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    own = {"base_url": "https://llm.example.test", "api_key_env": "ANTHROPIC_API_KEY"}
    await rig.start(upstreams={"anthropic": own}, egress={"ca_file": ca if trusted else None})
    async with rig.post(MESSAGES, CLAUDE) as reply:
        text = await reply.text()
    assert ("message_stop" if trusted else "[egress] ca_file") in text
    assert heads[0].startswith("CONNECT llm.example.test:443 ") and "Basic Y29ycDpwYXNzQHdvcmQ=" in heads[0]


async def test_a_call_that_ends_while_the_store_is_down_is_recorded_once_it_is_back(rig, vendor):
    record, outage = rig.notes.record, [Unavailable("store", "the disk is full")] * 2

    async def flaky(*arguments):
        if outage:
            raise outage.pop()
        await record(*arguments)

    rig.notes.record = flaky
    async with rig.post(MESSAGES, CLAUDE) as reply:
        await reply.read()
    assert rig.notes.calls.get_nowait().output_tokens == 50 and rig.notes.calls.empty()


SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
SEARCHED = [{"type": "response.output_item.done", "item": item} for item in (SEARCH, SEARCH)]
OPENED = {"type": "web_search_call", "action": {"type": "open_page"}}
LONG_CACHE = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 400}}


@pytest.mark.parametrize(
    ("path", "reply", "micro_usd"),
    [
        (MESSAGES, [{"usage": {"output_tokens": 10, "server_tool_use": {"web_search_requests": 3}}}, END[1]], 30_150),
        ("openai/v1/responses", [*SEARCHED, {"type": "response.completed", "response": {"usage": USED}}], 22_240),
        ("openai/v1/responses", {"output": [SEARCH, OPENED], "usage": USED}, 12_240),
        ("openai/v1/responses", {"usage": {"input_tokens": 1000, "input_tokens_details": LONG_CACHE}}, 3500),
    ],
)
async def test_fees_for_searches_and_the_long_cache(rig, vendor, path, reply, micro_usd):
    vendor.reply = sse(*reply) if isinstance(reply, list) else web.json_response(reply)
    async with rig.post(path, CLAUDE if path == MESSAGES else {"model": "gpt-6.2-sol"}) as answer:
        await answer.read()
    assert (await rig.recorded()).cost_usd * 1e6 == pytest.approx(micro_usd)


async def test_a_request_that_may_not_pass_is_neither_sent_nor_reserved_for(rig, vendor):
    async with rig.post(MESSAGES, CLAUDE | {"tools": [{"type": "web_fetch_20260209"}]}) as reply:
        assert classify(reply.status, await reply.text()) == "not_allowed"
    assert not vendor.requests and not rig.notes.reserved


async def test_a_reservation_shrinks_once_the_input_is_counted_and_a_call_that_loses_it_is_cut(rig, vendor):
    vendor.reply, vendor.hang = sse(START, TEXT), True
    async with rig.post(MESSAGES, CLAUDE | {"max_tokens": 1000, "system": "x" * 100_000}) as reply:
        await reply.content.readexactly(len(vendor.reply))
        while not rig.notes.noted.empty():
            rig.notes.noted.get_nowait()
        rig.notes.still_open = False
        usd, so_far = await rig.notes.noted.get()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    assert rig.notes.reserved[0] > 0.4 and usd * 1e6 == pytest.approx((1950 + 1000 * 15) * 1.1)
    assert 100 < so_far.output_tokens <= 1000


async def test_only_text_that_the_upstream_has_counted_reserves_less_than_a_token_a_byte(rig, vendor):
    async def reserves(*texts, **fields):
        """In tokens of input. The vendor counts 1,400 for each call."""
        messages = [{"role": "user", "content": text} for text in texts]
        async with rig.post(MESSAGES, CLAUDE | {"max_tokens": 64_000, "messages": messages} | fields) as reply:
            await reply.read()
        return (rig.notes.reserved[-1] / 1.1 - 64_000 * 15e-6) / 3.75e-6

    past, news = "g a t c " * 12_500, "q z " * 10_000
    assert await reserves(past) > 100_000
    assert 41_400 < await reserves(past, news) < 60_000
    assert await reserves("another start", past, news) > 140_000
    assert await reserves(past, news, context_management={"edits": []}) > 140_000
    assert await reserves(past, news, "and so on") < 20_000
