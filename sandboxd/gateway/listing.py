"""Reads an upstream's own list of models."""

import asyncio
from typing import Any

import aiohttp

from sandboxd.errors import Unavailable
from sandboxd.gateway.prices import Known, Price, Rates
from sandboxd.gateway.upstreams import MODEL_ID, Upstream
from sandboxd.outbound import Outbound, explain

_SECONDS = 5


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
    """OpenRouter gives dollars for one token, as text, and -1 where the price depends on the routing."""
    pricing = row.get("pricing") or {}
    names = {
        "prompt": "input",
        "completion": "output",
        "input_cache_read": "cache_read",
        "input_cache_write": "cache_write",
    }
    rates = {ours: round(float(pricing[theirs]) * 1e6, 6) for theirs, ours in names.items() if pricing.get(theirs)}
    return Price({0: Rates(**rates)}) if min(rates.get("input", -1), rates.get("output", -1)) >= 0 else None
