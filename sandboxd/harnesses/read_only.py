"""Keeps a read-only role in its throwaway copy, where no kernel can. It catches mistakes, not attacks."""

import re
from collections.abc import Iterator
from typing import Any

from sandboxd.harnesses.base import AdapterHost


def refusal(host: AdapterHost, tool_input: Any) -> str | None:
    """What to tell a call that could write, if it names the real workspace."""
    for path in host.off_limits:
        named = re.compile(rf"(?<![\w./-]){re.escape(path)}(?![\w-]|\.\w)")
        if any(map(named.search, _texts(tool_input))):
            return f"You are read-only, and {path} is closed to you. Use relative paths: you are in a copy of it."
    return None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
