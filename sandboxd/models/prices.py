"""What tokens cost, and the bundled table of the built-in upstreams' models."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path


@dataclass
class Usage:
    input: int = 0
    """Cached tokens are included."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept long: an hour at Anthropic, twelve at OpenAI."""
    speed: str | None = None
    """The service tier that served the call."""
    region: str | None = None
    """Where Anthropic ran it, which a workspace's settings may decide."""


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None


@dataclass(frozen=True, slots=True)
class Price:
    rates: dict[int, Rates]
    """By the number of input tokens above which they apply to the whole call; 0 is always there."""
    speeds: dict[str, float] = field(default_factory=dict)
    """What each faster service tier multiplies the cost by."""
    estimated: bool = False
    regions: dict[str, float] = field(default_factory=dict)
    """What keeping the call within a region multiplies the cost by."""

    def cost(self, usage: Usage) -> float:
        rates = self.rates[max((start for start in self.rates if usage.input > start), default=0)]
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        micro = (
            max(usage.input - usage.cache_read - usage.cache_write, 0) * rates.input
            + usage.cache_read * read
            + max(usage.cache_write - usage.cache_write_1h, 0) * write
            + usage.cache_write_1h * (rates.cache_write_1h or write)
            + usage.output * rates.output
        )
        return micro * self.speeds.get(usage.speed or "", 1) * self.regions.get(usage.region or "", 1) / 1e6


UNKNOWN = Price({0: Rates(15, 75, 1.5, 18.75, 30)}, estimated=True)
USUAL_MAX_OUTPUT = 128_000
"""No model of Anthropic or OpenAI writes more. The table names the models that do."""


@dataclass(frozen=True, slots=True)
class Known:
    """What is known of one model."""

    price: Price | None = None
    thinking: tuple[str, ...] | None = None
    output_tokens: int = USUAL_MAX_OUTPUT
    """It writes no more than this in one reply."""


@cache
def bundled(upstream: str) -> dict[str, Known]:
    """A built-in upstream's models. scripts/update_models.py writes the table."""
    models, regions = {}, {"us": 1.1} if upstream == "anthropic" else {}
    start = f'{{"upstream":"{upstream}",'
    with Path(__file__).with_name("models.jsonl").open(encoding="utf-8") as table:
        for row in (json.loads(line) for line in table if line.startswith(start)):
            if price := row.get("price"):
                rates = {int(above): Rates(**rates) for above, rates in price["rates"].items()}
                if upstream == "openai":
                    rates = {above: _with_long_cache(each) for above, each in rates.items()}
                price = Price(rates, price.get("speeds", {}), regions=regions)
            models[row["id"]] = Known(
                price, tuple(row.get("thinking", ())) or None, row.get("output", USUAL_MAX_OUTPUT)
            )
    return models


def _with_long_cache(rates: Rates) -> Rates:
    """Adds the rate for writes to the long cache.

    The table lacks OpenAI's 12-hour cache, which costs 2.5 times the input on models that charge for writes.
    """
    return replace(rates, cache_write_1h=2.5 * rates.input) if rates.cache_write else rates


def family(model: str) -> str:
    """The id without a snapshot's date, Claude Code's `[1m]` or OpenRouter's routing suffix."""
    return re.sub(r"(-20\d\d-?\d\d-?\d\d)?(\[1m\]|:(nitro|floor|exacto|online))?$", "", model, count=1)
