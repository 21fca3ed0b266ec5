"""A program that validates an answer against a JSON Schema. It reads one job as JSON, and prints one result.

It has a process of its own, since a schema can ask for any amount of work, and anyone with a token can send one.
"""

import json
import re
import sys
from itertools import islice
from typing import NoReturn

import jsonschema_rs

_SHOWN_FAULTS = 10
_DEEPEST = 100
_FENCED = re.compile(r"^```[ \t]*\w*[ \t]*\r?\n(.*?)^```[ \t]*\r?$", re.DOTALL | re.MULTILINE)


def _refuse_remote(uri: str) -> NoReturn:
    raise ValueError(f"a schema must hold all that it refers to, and {uri} is elsewhere")


def _finite(text: str) -> float:
    if not abs(number := float(text)) < float("inf"):
        raise ValueError(f"{text[:40]} is not a number that JSON readers take")
    return number


def _parse(text: str) -> object:
    value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    json.dumps(value, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
    level = [value]
    for _ in range(_DEEPEST + 1):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise ValueError(f"it is nested over {_DEEPEST} deep")
    return value


def _json_in(answer: str) -> str:
    """The whole answer, or its only code block. Models often add a fence and a sentence."""
    blocks = _FENCED.findall(answer)
    return str(blocks[0] if len(blocks) == 1 else answer).strip()


def _faults(validator: jsonschema_rs.Validator, text: str) -> str:
    try:
        value = _parse(text)
    except (ValueError, RecursionError) as error:
        return f"it is not JSON: {error}"
    errors = islice(validator.iter_errors(value), _SHOWN_FAULTS)
    return "\n".join(f"at /{'/'.join(map(str, each.instance_path))[:200]}: {_short(each.message)}" for each in errors)


def _short(message: str) -> str:
    """A message quotes the value first, and says last what is wrong with it."""
    return message if len(message) < 400 else f"{message[:150]} … {message[-200:]}"


def main() -> None:
    job = json.load(sys.stdin)
    try:
        validator = jsonschema_rs.validator_for(json.loads(job["schema"]), retriever=_refuse_remote)
    except Exception as error:
        print(json.dumps({"faults": _short(str(error).partition("\n")[0])}))
        return
    text = _json_in(job["answer"] or "")
    faults = "" if job["answer"] is None else _faults(validator, text)
    print(json.dumps({"faults": faults} if faults else {"json": text}))


if __name__ == "__main__":
    main()
