"""Parses JSON with comments, and checks the types of the values that people write in it and in YAML."""

import json
import re
from collections.abc import Mapping

from sandboxd.devcontainers.files import invalid

LONGEST_VALUE = 30_000

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|[\xa0\u200b\u3000\ufeff]")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_UNFIT = re.compile("[\0\ud800-\udfff]")


def parse_jsonc(source: str, path: str) -> Mapping[str, object]:
    """An object in JSON with comments and trailing commas. Both become spaces, so an error has the right place."""

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r".", " ", match[0])

    try:
        return table(json.loads(_LAST_COMMA.sub(blank, _COMMENT.sub(blank, source)), strict=False), path)
    except json.JSONDecodeError as error:
        raise invalid(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise invalid(f"{path} is nested too deeply, or holds too long a number") from None


def table(value: object, what: str) -> Mapping[str, object]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise invalid(f"{what} must be an object of names and values")
    return {text(name, what): item for name, item in value.items()}


def several(value: object) -> list[object]:
    """A list, where one value alone may stand for it."""
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: object, what: str) -> str:
    """A string. A number or a truth value counts as one, and null as the empty one."""
    if isinstance(value, dict | list):
        raise invalid(f"{what} must be a string")
    result = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    if len(result) > LONGEST_VALUE:
        raise invalid(f"{what} is longer than {LONGEST_VALUE} characters")
    if _UNFIT.search(result):
        raise invalid(f"{what} holds a character that no command or variable can")
    return result


def texts(value: object, what: str) -> list[str]:
    return [text(item, what) for item in several(value)]
