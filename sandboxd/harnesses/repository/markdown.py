"""The frontmatter of skills, commands and rules.

The runner has no YAML library, and Claude Code takes much that is not YAML. So this splits the top-level fields, and
reads only text and lists of text.
"""

import json
import re
from contextlib import suppress

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[ \t]*:(?:[ \t]+|$)""")
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|(?:\{[^}]*\}|[^,\n])+)""")


def split(text: str) -> tuple[dict[str, str], str]:
    """Each field's value as it is written, by its name in lower case, and the body."""
    if not (front := _FRONT.match(text)):
        return {}, text.strip()
    lines = [line for line in front[1].replace("\xa0", " ").splitlines() if not line.startswith("#")]
    margin = next((line[: -len(line.lstrip())] for line in lines if line.strip()), "")
    fields: dict[str, str] = {}
    name = None
    for line in (line.removeprefix(margin) for line in lines):
        if key := _KEY.match(line):
            name = key[1].lower()
            fields[name] = line[key.end() :]
        elif name:  # Indented, so that it cannot become a field of its own when the value is written again.
            fields[name] += f"\n  {line}"
    return fields, text[front.end() :].strip()


def as_text(written: str) -> str:
    """A value as one line of text."""
    if block := re.match(r"[|>][+\d-]{0,2}[ \t]*(#.*)?\n", written):
        return " ".join(written[block.end() :].split())
    text = " ".join(written.split())
    if quoted := re.fullmatch(r'("(?:[^"\\]|\\.)*")( #.*)?', text):
        with suppress(ValueError):
            return " ".join(json.loads(quoted[1]).split())
        return quoted[1][1:-1]
    if quoted := re.fullmatch(r"'((?:[^']|'')*)'( #.*)?", text):
        return quoted[1].replace("''", "'")
    return text if ": " in text else text.partition(" #")[0]


def as_list(written: str) -> list[str]:
    """A value that is a list in either of YAML's forms, or words between commas."""
    inner = re.sub(r"(?m)^\s*- ", "", written.strip())
    inner = inner[1:-1] if inner.startswith("[") and inner.endswith("]") else inner
    return [text for item in _ITEM.findall(inner) if (text := as_text(item))]


def is_true(written: str) -> bool:
    return as_text(written).lower() in ("true", "yes", "on", "1")
