"""Reads an upstream's own list of models."""

import asyncio
from typing import Any

import aiohttp

from sandboxd.errors import Unavailable
from sandboxd.models.prices import Known, Price, Rates
from sandboxd.models.upstreams import MODEL_ID, Upstream
from sandboxd.outbound import Outbound, explain

_SECONDS = 5
_RATES = {
    "prompt": "input",
    "completion": "output",
    "input_cache_read": "cache_read",
    "input_cache_write": "cache_write",
    "input_cache_write_1h": "cache_write_1h",
}


async def list_models(outbound: Outbound, upstream: Upstream) -> dict[str, Known]:
    anthropic = upstream.protocol == "anthropic"
    headers = {"anthropic-version": "2023-06-01"} if anthropic else {}
    headers |= upstream.config.headers | upstream.secret_headers()
    url = upstream.url("models").update_query({"limit": 1000} if anthropic else {})
    models: dict[str, Known] = {}
    try:
        async with asyncio.timeout(_SECONDS):
            while True:
                async with await outbound.request("GET", url, headers, None, _SECONDS) as response:
                    if response.status != 200:
                        raise Unavailable("outage", f"{upstream.name} answered {response.status} for its models")
                    page = await response.json(content_type=None)
                models |= {row["id"]: Known(_price(row)) for row in page["data"] if MODEL_ID.fullmatch(row["id"])}
                if not page.get("has_more"):
                    return models
                url = url.update_query({"after_id" if anthropic else "after": page["data"][-1]["id"]})
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable("outage", f"cannot list the models of {upstream.name}: {explain(error)}") from None
    except (ValueError, LookupError, TypeError):
        raise Unavailable("outage", f"{upstream.name} did not answer with a list of models") from None


def _price(row: dict[str, Any]) -> Price | None:
    """The price in a row of the list, or None if it has no fixed one.

    OpenRouter gives dollars for one token, as text, and -1 where the price depends on the routing.
    """
    pricing = row.get("pricing") or {}
    base = _rates(pricing)
    if min(base.get("input", -1), base.get("output", -1)) < 0:
        return None
    # Of the overrides, those for long prompts count, and not those for certain hours. A later one wins.
    steps = [each for each in pricing.get("overrides") or () if not any(key.startswith("utc_") for key in each)]
    tiers = [(int(each["min_prompt_tokens"]), _rates(each)) for each in steps if "min_prompt_tokens" in each]
    return Price(
        {
            above: Rates(**base | {kind: rate for start, own in tiers if start <= above for kind, rate in own.items()})
            for above in (0, *dict(tiers))
        }
    )


def _rates(pricing: dict[str, Any]) -> dict[str, float]:
    return {ours: round(float(pricing[theirs]) * 1e6, 6) for theirs, ours in _RATES.items() if pricing.get(theirs)}
