"""Compose's `${NAME:-default}`, and its files of variables."""

import re
from collections import ChainMap
from collections.abc import Mapping

from sandboxd.devcontainers.files import invalid
from sandboxd.devcontainers.values import LONGEST_VALUE

_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(:?[-?+]|(?=\})))", re.ASCII)
_BRACE = re.compile(r"[{}]")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]+)?([\w.-]++)[ \t]*+
    (?:[=:][ \t]*+(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|([^\n]*))|$)""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$$"}


def interpolate(source: str, variables: Mapping[str, str], required: list[str]) -> str:
    """The text with its variables filled in. Those that it requires and does not get are added to `required`."""
    result, at = "", 0
    while match := _REFERENCE.search(source, at):
        result, at = result + source[at : match.start()], match.end()
        if not match[3]:
            result += match[1] or variables.get(match[2], "")
        else:
            end = _closing_brace(source, at)
            value, operator, word, at = variables.get(match[3]), match[4], source[at:end], end + 1
            is_set = bool(value) if operator.startswith(":") else value is not None
            if operator.endswith("+" if is_set else "-"):
                value = interpolate(word, variables, required)
            elif operator.endswith("?") and not is_set:
                required.append(match[3])
            result += value or ""
        if len(result) > LONGEST_VALUE:
            raise invalid(f"{source[:60]!r} grows longer than {LONGEST_VALUE} characters")
    return result + source[at:]


def _closing_brace(source: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(source, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise invalid(f"{source[:60]!r} lacks a closing brace")


def parse_env_file(source: str, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables of a `.env` file. A value may use `variables`, and the lines above it."""
    found: dict[str, str] = {}
    known = ChainMap(dict(variables), found)
    for match in _ASSIGNMENT.finditer(source):
        name, double, single, bare = match.groups()
        if single is not None:
            found[name] = single.replace("\\'", "'")
        elif double is not None:
            found[name] = interpolate(re.sub(r"\\(.)", lambda one: _ESCAPES.get(one[1], one[0]), double), known, [])
        elif bare is not None:
            found[name] = interpolate(re.split(r"[ \t]#", bare, maxsplit=1)[0].strip(), known, [])
        elif name in variables:
            found[name] = variables[name]
    return found
