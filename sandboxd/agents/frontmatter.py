"""Markdown with YAML frontmatter: reading it, and changing one top-level line without touching another byte."""

import codecs
import json
import re
from collections.abc import Collection
from dataclasses import dataclass

import yaml

from sandboxd.errors import Invalid

_OPENING = re.compile(r"\s*---[ \t]*(\r\n|\n|\r)")
_CLOSING = re.compile(r"(?<=[\r\n])---[ \t]*(?:\r\n|\n|\r|\Z)")
_REST_OF_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)")
# A top-level value on one line that YAML may take for more than text, unless it is a whole list or is quoted.
_LOOSE = re.compile(
    r"""(?<![^\r\n])[\w-]+:[ \t]+(?!(?:".*"|'.*'|\[[^\]\r\n]*\]|[|>][+\d-]*)[ \t]*[\r\n])"""
    r"(?P<value>(?=[^\r\n]*(?::[ \r\n]|[][{}*&#!|>%@`\"']))\S[^\r\n]*)"
)
_PLAIN = re.compile(r"[A-Za-z][\w./@+-]*(?::[\w./@+-]+)*", re.ASCII)


@dataclass(frozen=True)
class Document:
    bom: bytes
    text: str
    start: int
    end: int
    """The frontmatter is `text[start:end]`."""
    newline: str
    body: str
    entries: dict[str, tuple[yaml.Node, yaml.Node]]
    """Each top-level key, in lower case, with its key and value nodes. Their marks count from `start`."""


def broken(message: str) -> Invalid:
    return Invalid("bad_definition", message)


def parse(data: bytes, *, once: Collection[str] = ()) -> Document:
    """The fields in `once` may not be given twice. Of any other the last counts, as in Claude Code."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise broken(f"it is not UTF-8 (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise broken("it holds a NUL byte; save it as UTF-8 text")
    opening = _OPENING.match(text)
    if not opening:
        raise broken("it has no frontmatter; start it with a line `---`, the fields, and another line `---`")
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise broken("its frontmatter never ends; add a line `---` after the fields")
    entries = _entries(text[opening.end() : closing.start()], len(opening[0].splitlines()) + 1, once)
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    body = re.sub(r"\r\n?", "\n", text[closing.end() :]).strip()
    return Document(bom, text, opening.end(), closing.start(), opening[1], body, entries)


def _compose(source: str) -> yaml.Node | None:
    """Parse into nodes, not values: they know their place in the text, and `thinking: off` stays a word.

    Like Claude Code, read what is not YAML once more, with tabs as spaces and each doubtful value as plain text. Such
    a value is masked by as many letters, so that nothing moves.
    """
    try:
        return yaml.compose(source, yaml.BaseLoader)
    except yaml.MarkedYAMLError:
        loose = {found.start("value"): found["value"].rstrip() for found in _LOOSE.finditer(source)}
    masked = source.replace("\t", " ")
    for start, text in loose.items():
        masked = masked[:start] + "x" * len(text) + masked[start + len(text) :]
    root: yaml.Node | None = yaml.compose(masked, yaml.BaseLoader)
    for _, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if (text := loose.pop(value.start_mark.index, "")) and isinstance(value, yaml.ScalarNode):
            value.value = text + value.value[len(text) :]
    return root


def _entries(source: str, first_line: int, once: Collection[str]) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    try:
        root = _compose(source.replace("\xa0", " "))  # Text that is pasted from a page has no-break spaces.
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        hint = "write each field as `name: value`, and indent the further lines of a long value"
        raise broken(f"line {line} is not valid YAML ({error.problem}); {hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise broken(f"its frontmatter is not valid YAML ({str(error).splitlines()[0]})") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in root.value):
        raise broken("its frontmatter must be lines of `field: value`")
    entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in root.value:
        name = key.value.lower().replace("-", "_")
        if name in entries and name in once:
            raise broken(f"`{name}` is given twice; remove one (line {first_line + key.start_mark.line})")
        entries[name] = key, value
    return entries


def scalar(value: str) -> str:
    """`value` as YAML, on one line."""
    return value if _PLAIN.fullmatch(value) else json.dumps(value)


def edit(data: bytes, field: str, value: str | None) -> bytes:
    """`data` with the top-level `field` set to `value`, or without that line if `value` is None."""
    before = parse(data)
    front = _edited(before, field, value)
    result = before.bom + (before.text[: before.start] + front + before.text[before.end :]).encode()
    expected = _values(before) | {field: value}
    try:
        intact = {field: None} | _values(parse(result)) == expected
    except Invalid:
        intact = False
    if not intact:  # flow style, or an anchor that another field refers to
        raise broken(
            f"`{field}` cannot be changed without changing other fields; write one `field: value` on each line"
        )
    return result


def _edited(document: Document, field: str, value: str | None) -> str:
    front = document.text[document.start : document.end]
    if field not in document.entries:
        indent = " " * next((key.start_mark.column for key, _ in document.entries.values()), 0)
        return front if value is None else f"{front}{indent}{field}: {scalar(value)}{document.newline}"
    key, old = document.entries[field]
    start = old.start_mark.index
    end = start + len(front[start : old.end_mark.index].rstrip())  # a block scalar's span takes in its line ends
    if value is not None:
        return front[:start] + (" " if start == end else "") + scalar(value) + front[end:]
    rest = _REST_OF_LINE.match(front, end)
    return front[: key.start_mark.index - key.start_mark.column] + (front[rest.end() :] if rest else "")


def _values(document: Document) -> dict[str, str | None]:
    """Each field's text, or the kind of its list or table."""
    return {
        name: node.value if isinstance(node, yaml.ScalarNode) else node.tag
        for name, (_, node) in document.entries.items()
    }
