"""Rewrites sandboxd/models/models.jsonl from genai-prices and the pinned harnesses' own model lists.

Usage: .venv/bin/python scripts/update_models.py NODE_MODULES
NODE_MODULES is a folder in which npm has installed the pinned Codex and Pi. Importing genai-prices takes more time and
memory than the rest of the server, so the server reads this table instead.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from genai_prices.data import providers

from sandboxd.models.prices import USUAL_MAX_OUTPUT, family

TABLE = Path(__file__).parent.parent / "sandboxd/models/models.jsonl"
KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
CHAT_APIS = ("anthropic-messages", "openai-responses", "openai-completions")


def price_of(model):
    """The rates by the input tokens above which they apply, and what the faster service tiers multiply them by."""
    now = datetime.now(UTC)

    def rates(prices, tokens):
        found = {}
        for kind in KINDS:
            if (price := getattr(prices, f"{kind}_mtok")) is not None:
                tiers = [tier.price for tier in getattr(price, "tiers", []) if tokens >= tier.start]
                found[kind] = float(tiers[-1] if tiers else getattr(price, "base", price))
        return found

    prices = model.get_prices(now)
    base = rates(prices, 0)
    if not vars(prices) and model.id.endswith(":free"):
        return {"rates": {0: {"input": 0, "output": 0}}}
    if "input" not in base or "output" not in base:
        return None
    starts = sorted({0, *(tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", []))})
    price = {"rates": {start: rates(prices, start) for start in starts}}
    for variant in model.price_variants or []:
        for name in variant.when.values():
            if (output := rates(model.get_prices(now, variant.when), 0)["output"]) > base["output"]:
                price.setdefault("speeds", {})[name] = round(output / base["output"], 3)
    return price


def other_names(match):
    """Models that share another's price, such as gpt-5-codex. `gpt-5-1` is only a reseller's spelling of gpt-5.1."""
    if (name := getattr(match, "equals", None)) and not re.match(r"gpt-(35|\d-\d\b)", name):
        yield name
    for each in getattr(match, "or_", []):
        yield from other_names(each)


def pi_models(modules, upstream):
    data = json.loads((modules / f"@earendil-works/pi-ai/dist/providers/data/{upstream}.json").read_text())
    for model in (model for api in CHAT_APIS for model in data.get(api, {}).values()):
        mapped = {"xhigh": None, "max": None, **model.get("thinkingLevelMap", {})}
        levels = [level for level in LEVELS if mapped.get(level, level)] if model["reasoning"] else ["off"]
        cost = {kind.replace("Read", "_read").replace("Write", "_write"): rate for kind, rate in model["cost"].items()}
        rates = {kind: cost[kind] for kind in KINDS if cost.get(kind, 0) > 0}
        price = {"rates": {0: rates}} if "output" in rates else None
        output = model["maxTokens"] if model["maxTokens"] > USUAL_MAX_OUTPUT else None
        yield model["id"], {"price": price, "thinking": levels, "output": output}


def codex_models(modules):
    """Each model's id and levels, the hidden ones included."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "sandboxd", "version": "0"}}},
        {"method": "initialized"},
        {"id": 2, "method": "model/list", "params": {"includeHidden": True}},
    ]
    codex = next(modules.glob("@openai/codex-*/vendor/*/bin/codex"))
    offline = ["-c", "analytics.enabled=false", "-c", "features.plugins=false", "-c", "features.apps=false"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        options = {"env": {"HOME": home, "PATH": os.defpath}, "cwd": home, "text": True}
        with subprocess.Popen([codex, "app-server", *offline], stdin=-1, stdout=-1, **options) as process:
            print(*map(json.dumps, requests), sep="\n", file=process.stdin, flush=True)
            answer = next(message for message in map(json.loads, process.stdout) if message.get("id") == 2)
    for model in answer["result"]["data"]:
        yield model["id"], {"thinking": [effort["reasoningEffort"] for effort in model["supportedReasoningEfforts"]]}


def main(modules):
    rows = []
    for upstream in ("anthropic", "openai", "openrouter"):
        provider = next(provider for provider in providers if provider.id == upstream)
        known = dict(pi_models(modules, upstream))
        if upstream == "openai":
            known = dict(codex_models(modules)) | known
        names = {*known, *(model.id for model in provider.models)}
        if upstream != "openrouter":
            others = {name for model in provider.models for name in other_names(model.match)}
            names |= {name for name in others if family(name) == name}
        for name in sorted(names):
            row = known.get(name, {})
            if (model := provider.find_model(name)) and (price := price_of(model)):
                row["price"] = price
            if any(row.values()):
                rows.append({"upstream": upstream, "id": name} | {key: value for key, value in row.items() if value})
    TABLE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
