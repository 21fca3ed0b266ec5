"""Writes the references in docs/ from the commands, the configuration's models, the events and the chart's values."""

import argparse
import inspect
import json
import typing
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from types import ModuleType, NoneType, UnionType

import yaml
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from sandboxd.cli import commands, dispatch, exits
from sandboxd.config import Config
from sandboxd.config.base import Section
from sandboxd.control.event_schema import type_name
from sandboxd.rules.event_types import LogEvent, Stamp

DOCS = Path(__file__).parent.parent / "docs"
CHART_FOLDER = DOCS.parent / "charts" / "sandboxd"
GENERATED = "<!-- Written by scripts/reference.py. Change the source and run that. -->"

CLI = """\
# Command line

The same `sandboxd` command works outside and inside a sandbox.

- Every command takes `--json` and `--help`. With `--json`, an error is `{"code", "detail"}` on standard error.
- An id may be cut to any unique start, with or without its `th-` or `sb-`.
- Results go to standard output; progress and advice go to standard error.
- Control sequences are removed from what agents and users wrote; `--json` has the exact text.
- `NO_COLOR` turns colour off.
- Text may start with `-`, but an unknown option is a usage error. To send text that looks like an option, put `--`
  first, or write `--prompt=TEXT`.
- The server is the first of: `SANDBOXD_URL` with `SANDBOXD_TOKEN`; the one saved by `login`; the one whose `url` and
  `token` are in the data directory (`SANDBOXD_DATA_DIR`, or the user's own).
"""

CONFIGURATION = """\
# Configuration

`sandboxd serve` reads the TOML file given with `--config`, or else `config.toml` in its data directory. Every key is
optional, and an unknown key is an error. A size is a number of bytes or text such as `"4GiB"`.
"""

CHART = """\
# Chart values

These are the values of `charts/sandboxd`, which refuses a name that it does not know. The
[install guide](kubernetes.md) shows them in use.
"""

EVENTS = """\
# Events

These are the events in a thread's log, which the [REST API](api.md#events) streams. Each has `seq`, `type`, `at` and
`turn`, and the fields below. A field marked `?` may be missing. `/openapi.json` gives each field's type, under `Event`.

Skip types and fields that you do not know.
"""

_KINDS = {str: "text", int: "integer", float: "number", bool: "true or false", Path: "path", ByteSize: "size"}


def all_commands(group: ModuleType = commands, *words: str) -> Iterator[tuple[list[str], ModuleType]]:
    for name, module in dispatch.members(group).items():
        if dispatch.is_group(module):
            yield from all_commands(module, *words, name)
        else:
            yield ["sandboxd", *words, name], module


def table(headings: list[str], rows: list[list[str]]) -> str:
    cells = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(_cell(cell) for cell in row)} |\n" for row in cells)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def cli() -> str:
    found = list(all_commands())
    index = [[f"[`{' '.join(words[1:])}`](#{'-'.join(words[1:])})", dispatch.summary(one)] for words, one in found]
    codes = [[str(code), meaning] for code, meaning in exits.MEANINGS.items()]
    parts = [CLI, table(["Command", "Does"], index), "## Exit codes\n", table(["Code", "Meaning"], codes)]
    for words, module in found:
        about, _, example = (module.__doc__ or "").partition("Example:\n")
        lines = "".join(f"{line.strip()}\n" for line in example.strip().splitlines())
        parts += [f"## {' '.join(words[1:])}\n", f"{about.strip()}\n", f"```sh\n{lines}```\n"]
        if rows := list(_arguments(dispatch.parser_for(module, words))):
            parts.append(table(["Argument", "Meaning"], rows))
    return "\n".join(parts)


def _arguments(parser: argparse.ArgumentParser, lead: str = "") -> Iterator[list[str]]:
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _arguments(inner, f"{lead}{name} ")
        elif action.dest not in ("help", "json") and action.help != argparse.SUPPRESS:
            choices = "|".join(map(str, action.choices or ()))
            value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
            if action.nargs in ("+", "*", argparse.REMAINDER):
                value += "..."
            if not action.option_strings and action.nargs in ("?", "*"):
                value = f"[{value}]"
            usage = f"{', '.join(action.option_strings)} {value}".strip()
            yield [f"`{lead}{usage}`", (action.help or "") % vars(action)]


def configuration() -> str:
    return "\n".join([CONFIGURATION, *_sections(Config, "")])


def _sections(model: type[Section], name: str) -> Iterator[str]:
    nested = {key: found for key, field in model.model_fields.items() if (found := _section_in(field.annotation))}
    rows = [_row(key, field) for key, field in model.model_fields.items() if key not in nested]
    if rows:
        yield table(["Key", "Value", "Default", "Meaning"], rows)
    for key, inner in nested.items():
        field = model.model_fields[key]
        origin = typing.get_origin(field.annotation)
        path = f"{name}.{key}".lstrip(".") + (".NAME" if origin is dict else "")
        yield f"## `[[{path}]]`\n" if origin is list else f"## `[{path}]`\n"
        if field.description:
            yield f"{field.description}\n"
        yield from _sections(inner, path)


def _section_in(annotation: object) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)


def _row(key: str, field: FieldInfo) -> list[str]:
    default = field.get_default(call_default_factory=True)
    if isinstance(default, ByteSize):
        default = default.human_readable().replace(".0", "")
    shown = (
        "required"
        if field.is_required()
        else ""
        if default in (None, [], {})
        else f"`{json.dumps(default, default=str)}`"
    )
    return [f"`{key}`", _kind(field.annotation), shown, field.description or ""]


def _kind(annotation: typing.Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is typing.Annotated:
        return _kind(arguments[0])
    if origin in (UnionType, typing.Union):
        return " or ".join(dict.fromkeys(_kind(one) for one in arguments if one is not NoneType))
    if origin is not None:
        return "table" if origin is dict else "list"
    return _KINDS.get(annotation, "text")


def events() -> str:
    rows = [
        [f"`{type_name(shape)}`", _event_fields(shape), inspect.getdoc(shape) or ""]
        for shape in typing.get_args(LogEvent)
    ]
    return "\n".join([EVENTS, table(["Type", "Fields", "Says"], rows)])


def _event_fields(shape: type) -> str:
    shown = []
    for name, hint in typing.get_type_hints(shape, include_extras=True).items():
        if name not in ("type", *Stamp.__annotations__):
            origin = typing.get_origin(hint)
            mark = "?" if origin is typing.NotRequired else f" ({_kind(hint)})" if origin is typing.Literal else ""
            shown.append(f"`{name}`{mark}")
    return ", ".join(shown)


def chart() -> str:
    source = (CHART_FOLDER / "values.yaml").read_text(encoding="utf-8")
    schema = json.loads((CHART_FOLDER / "values.schema.json").read_text(encoding="utf-8"))
    rows = _values(yaml.compose(source), yaml.safe_load(source), schema, source.splitlines())
    return "\n".join([CHART, table(["Key", "Value", "Default", "Meaning"], list(rows))])


def _values(
    node: yaml.Node, defaults: dict[str, typing.Any], schema: dict[str, typing.Any], lines: list[str], lead: str = ""
) -> Iterator[list[str]]:
    """A value's meaning is the comment above it, in which an indented line is an example."""
    for key, inner in node.value:
        name, default, rule = lead + key.value, defaults[key.value], schema["properties"][key.value]
        above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: key.start_mark.line]))
        comment = [line.lstrip().removeprefix("# ") for line in above][::-1]
        meaning = " ".join(f"Example: `{line.strip()}`." if line.startswith(" ") else line for line in comment)
        if "properties" in rule and default and not inner.flow_style:
            if meaning:
                yield [f"`{name}`", "", "", meaning]
            yield from _values(inner, default, rule, lines, f"{name}.")
        else:
            kind = ", ".join(f"`{one}`" for one in rule.get("enum", ()) if one) or rule["type"]
            yield [f"`{name}`", kind, "" if default in ("", [], {}) else f"`{json.dumps(default)}`", meaning]


def chart_settings() -> str:
    """The names that the chart accepts under `config`. A table of the operator's own names has no list."""
    names = {
        key: [] if typing.get_origin(field.annotation) is dict else list(section.model_fields)
        for key, field in Config.model_fields.items()
        if (section := _section_in(field.annotation))
    }
    return f"# {GENERATED.strip('<!-> ')}\n{yaml.safe_dump(names, default_flow_style=None, width=110)}"


def pages() -> dict[Path, str]:
    texts = {"cli.md": cli(), "configuration.md": configuration(), "events.md": events(), "chart.md": chart()}
    references = {DOCS / name: f"{GENERATED}\n{text}" for name, text in texts.items()}
    return references | {CHART_FOLDER / "settings.yaml": chart_settings()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
