"""What the vendors' usage reports and price lists come to."""

import json
from types import SimpleNamespace

import pytest

from sandboxd.gateway.metering import Meter
from sandboxd.models.listing import _price
from sandboxd.models.prices import Rates, Usage, bundled


def metered(first, last):
    meter = Meter()
    start = {"type": "message_start", "message": {"model": "claude-sonnet-4-6", "usage": first}}
    for event in (start, {"type": "message_delta", "usage": last}):
        meter.document(json.dumps(event).encode())
    return meter


def test_each_attempt_of_a_fallback_counts_once_under_its_own_model():
    declined = {"input_tokens": 500, "cache_read_input_tokens": 9000, "output_tokens": 30}
    served = {"input_tokens": 9400, "cache_read_input_tokens": 0, "output_tokens": 200}
    steps = [
        {"type": "message", "model": "claude-sonnet-4-6", **declined},
        {"type": "fallback_message", "model": "claude-haiku-4-5", **served},
    ]
    meter = metered(declined, served | {"iterations": steps})
    assert (meter.model, meter.usage) == ("claude-haiku-4-5", Usage(9400, 200))
    assert meter.extras == [("claude-sonnet-4-6", Usage(9500, 30, cache_read=9000))]


@pytest.mark.parametrize(("region", "factor"), [("us", 1.1), ("global", 1), (None, 1)])
def test_inference_kept_in_the_us_costs_a_tenth_more(region, factor):
    steps = [{"type": "compaction", "input_tokens": 2000}, {"type": "message", "input_tokens": 1000}]
    meter = metered({"input_tokens": 1000, "inference_geo": region}, {"output_tokens": 100, "iterations": steps})
    price = bundled("anthropic")[meter.model].price
    costs = [price.cost(usage) * 1e6 for usage in (meter.usage, *(own for _, own in meter.extras))]
    assert costs == pytest.approx([4500 * factor, 6000 * factor])


def test_openrouters_rates_for_long_prompts_and_the_hour_long_cache():
    overrides = [
        {"min_prompt_tokens": 100_000, "prompt": "0.000004"},
        {"min_prompt_tokens": 200_000, "completion": "0.00002"},
        {"min_prompt_tokens": 10, "utc_start": 100, "utc_end": 400, "prompt": "0"},
    ]
    pricing = {"prompt": "0.000002", "completion": "0.00001", "input_cache_write_1h": "0.000005"}
    assert _price({"pricing": pricing | {"overrides": overrides}}).rates == {
        0: Rates(2, 10, cache_write_1h=5),
        100_000: Rates(4, 10, cache_write_1h=5),
        200_000: Rates(4, 20, cache_write_1h=5),
    }
    assert _price({"pricing": pricing}).rates == {0: Rates(2, 10, cache_write_1h=5)}
    assert _price({}) is _price({"pricing": {"prompt": "-1", "completion": "-1"}}) is None


@pytest.mark.parametrize(("category", "output", "billed"), [("cyber", 0, False), ("bio", 0, True), ("cyber", 5, True)])
def test_a_refusal_before_any_output_counts_only_where_anthropic_bills_it(category, output, billed):
    declined, why = {"input_tokens": 500, "output_tokens": output}, {"type": "refusal", "category": category}
    alone, replaced = Meter(), Meter()
    alone.document(json.dumps({"stop_reason": "refusal", "stop_details": why, "usage": declined}).encode())
    steps = [{"type": "message", **declined}, {"type": "fallback_message", "input_tokens": 400}]
    handover = {"type": "content_block_start", "content_block": {"type": "fallback", "trigger": why}}
    for event in (handover, {"type": "message_delta", "usage": {"iterations": steps}}):
        replaced.document(json.dumps(event).encode())
    assert (alone.usage.input, len(replaced.extras), replaced.usage.input) == (500 * billed, billed, 400)


@pytest.mark.parametrize(
    ("start", "reasoning", "text"),
    [
        (
            {"type": "message_start"},
            {"type": "content_block_start", "content_block": {"type": "thinking"}},
            {"type": "content_block_start", "content_block": {"type": "text"}},
        ),
        (
            {"type": "response.created"},
            {"type": "response.output_item.added", "item": {"type": "reasoning"}},
            {"type": "response.output_item.added", "item": {"type": "message"}},
        ),
        ({}, {"choices": [{"delta": {"role": "assistant"}}]}, {"choices": [{"delta": {"content": "so"}}]}),
    ],
)
def test_the_time_of_hidden_reasoning_is_kept(monkeypatch, start, reasoning, text):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("sandboxd.gateway.metering.time", clock)
    meter = Meter()
    for event, until in ((start, 0), (reasoning, 60), (text, 100)):
        meter.document(json.dumps(event).encode())
        clock.monotonic = lambda until=until: until
        assert meter.hidden_seconds == min(until, 60)
