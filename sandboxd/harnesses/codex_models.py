"""Codex's list of models, for an upstream whose models are not OpenAI's own under their own names.

Codex takes each model's tools and limits from that list, and its subagents may choose only among those in it.
"""

from collections.abc import Mapping

from sandboxd.harnesses.channel import Json
from sandboxd.rules.link_messages import Abilities


def catalog(bundled: list[Json], models: Mapping[str, Abilities]) -> Json:
    """The value of `model_catalog_json`. A model that is like none of Codex's is left to its cautious defaults."""
    known = {entry["slug"]: entry for entry in bundled}
    entries = [
        original | {"slug": name, "display_name": name, "visibility": "list", "upgrade": None} | _limits(abilities)
        for name, abilities in models.items()
        if (original := known.get(abilities.get("like", "").rpartition("/")[2]))
    ]
    # Codex refuses an empty list.
    return {"models": entries or [bundled[0] | {"slug": "sandboxd-none", "visibility": "hide"}]}


def _limits(abilities: Abilities) -> Json:
    limits: Json = {}
    if "context_tokens" in abilities:
        limits |= dict.fromkeys(("context_window", "max_context_window"), abilities["context_tokens"])
    if "images" in abilities:
        limits["input_modalities"] = ["text", "image"] if abilities["images"] else ["text"]
    return limits
