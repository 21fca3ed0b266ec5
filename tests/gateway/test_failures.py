import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.gateway import passthrough
from sandboxd.gateway.metering import Events, Meter
from sandboxd.models.prices import UNKNOWN
from sandboxd.rules.call_failures import classify

CASES = {
    "rate_limit": [
        (429, ""),
        (402, "This request requires more credits"),
        (400, "invalid_request_error: Your credit balance is too low to access the Anthropic API"),
        (400, "You have reached your specified API usage limits"),
        (400, "Budget has been exceeded! Current cost: 11"),
        (403, "Key limit exceeded (total limit)"),
        (429, "Request too large for gpt on tokens per min (TPM)"),
        (500, "litellm.RateLimitError: ThrottlingException"),
        (None, "You've hit your weekly limit"),
        (None, "usageLimitExceeded"),
        (None, "You exceeded your current quota"),
        (None, '429 {"error": {}}'),
    ],
    "auth": [
        (401, ""),
        (403, "forbidden"),
        (403, "The request could not be satisfied. Request blocked. We can't connect to the server"),
        (None, "Internal error: invalid key"),
        (400, "API key not valid"),
        (400, "No connected db."),
    ],
    "overloaded": [(529, ""), (503, "server_is_overloaded"), (200, '{"type":"overloaded_error"}')],
    "outage": [(500, "authentication service failed"), (502, "<html>"), (408, ""), (None, "Connection error.")],
    "model_not_found": [
        (404, ""),
        (400, "acme/x is not a valid model ID"),
        (400, "Invalid model name passed in model=x"),
        (403, "Project `p` does not have access to model `gpt`"),
        (None, "The model `x` does not exist"),
    ],
    "context": [(400, "prompt is too long: 429000 tokens > 200000"), (413, ""), (None, "contextWindowExceeded")],
    "refusal": [
        (400, "content_policy_violation"),
        (403, "Your input was flagged"),
        (403, "Request blocked: prompt injection patterns detected"),
        (None, "cyberPolicy"),
        (None, "misalignmentPolicyViolation"),
        (None, '{"code": "misalignment_policy_violation"}'),
        (None, "This request was blocked by our safety systems."),
    ],
    "invalid_request": [
        (400, "tools.0.name: billing_quota is repeated"),
        (422, ""),
        (400, "schema: invalid key 'authentication'"),
        (400, "max_tokens exceeded the thinking budget"),
        (None, "invalid_request_error"),
        *((None, code) for code in ("invalid_image_url", "invalid_base64_image", "image_file_too_large")),
        *((None, code) for code in ("image_parse_error", "empty_image_file", "failed_to_download_image")),
    ],
    "budget": [(400, "API Error: 400 sandboxd budget: usage limit reached")],
}


@pytest.mark.parametrize(("status", "text", "reason"), [(*case, reason) for reason in CASES for case in CASES[reason]])
def test_classify(status, text, reason):
    assert classify(status, text) == reason


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"data: 1\n\n", b"a\r\ndata: 2\r\n\r\n", b": ping\n\n"])), st.integers(1, 20))
def test_events_do_not_depend_on_chunks(events, size):
    stream, splitter = b"".join(events) + b"data: cut", Events()
    found = [event for at in range(0, len(stream), size) for event in splitter.feed(stream[at : at + size])]
    assert (found, splitter.rest) == (events, b"data: cut")


WORDS = st.sampled_from(
    [
        "type",
        "error",
        "usage",
        "message",
        "response",
        "choices",
        "delta",
        "code",
        "input_tokens",
        "prompt_tokens",
        "cost",
        "model",
        "message_start",
        "cache_read_input_tokens",
        "input_tokens_details",
        "cached_tokens",
    ]
)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(WORDS, JSON, max_size=4), max_size=3))
def test_no_reply_breaks_the_meter(events):
    meter = Meter()
    for event in events:
        meter.event(f"data: {json.dumps(event)}\n\n".encode())
    assert UNKNOWN.cost(meter.usage) >= 0 and (meter.cost or 0) >= 0


def test_a_key_is_removed_from_an_error_that_holds_a_very_long_word():
    word = b"gAAAA-b_" * 500_000
    assert passthrough.scrub(word + b" key ab12****cd34****ef.", []) == word + b" key [key][key]."
