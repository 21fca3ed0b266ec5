"""Writes to the terminal. Text from users and agents goes through here, and loses its control sequences."""

from __future__ import annotations

import json
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Sequence
    from typing import TextIO

# Whole CSI and OSC sequences, then each control character that is left: a sequence cut in two does nothing either.
_CONTROLS = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_HARMLESS_BYTES = bytes([9, 10, *range(32, 127)])
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_WORD_STYLES = {"completed": "green", "running": "cyan", "queued": "yellow", "failed": "red", "stopped": "yellow"}


def clean(text: str) -> str:
    """The text without control characters, but for newlines and tabs."""
    if text.isprintable() or (text.isascii() and not text.encode().translate(None, _HARMLESS_BYTES)):
        return text
    return re.sub(_CONTROLS, "", text.replace("\r\n", "\n").replace("\r", "\n"))


def line(value: object, width: int | None = None) -> str:
    """The value as one clean line of at most `width` characters."""
    text = " ".join(clean("" if value is None else str(value)).split())
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def is_live(stream: TextIO | None = None) -> bool:
    """Whether the stream is a terminal that can redraw."""
    return (stream or sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str | None, stream: TextIO | None = None) -> str:
    if not style or os.environ.get("NO_COLOR") or not is_live(stream):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def paint_status(status: str, stream: TextIO | None = None) -> str:
    return paint(status, _WORD_STYLES.get(status.partition(" ")[0]), stream)


def write(text: str, stream: TextIO | None = None) -> None:
    """Writes the text at once, and adds no newline."""
    stream = stream or sys.stdout
    stream.write(clean(text))
    stream.flush()


def say(text: str, stream: TextIO | None = None) -> None:
    """Writes the text as whole lines."""
    if text:
        write(text if text.endswith("\n") else text + "\n", stream)


def note(text: str) -> None:
    """Tells the reader something that is not the command's result."""
    say(text, sys.stderr)


def print_json(value: object, stream: TextIO | None = None) -> None:
    print(json.dumps(value), file=stream or sys.stdout, flush=True)


def show(args: Namespace, value: object, text: str) -> None:
    """Prints a command's result: `value` with --json, else `text`."""
    if args.json:
        print_json(value)
    else:
        say(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns. One headed STATUS is coloured."""
    cells = [list(headings), *([line(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1] = 0
    heading, *body = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in cells)
    if "STATUS" in headings:
        column = headings.index("STATUS")
        for row in body:
            row[column] = paint_status(row[column])
    print("\n".join([paint("  ".join(heading), "bold"), *("  ".join(row) for row in body)]), flush=True)
