"""Reads what a person or an agent gives a command."""

from __future__ import annotations

import argparse
import sys

from sandboxd.cli.output.terminal import write
from sandboxd.errors import Invalid


def read_text(text: str | None, file: str | None = None) -> str | None:
    """`text` itself, or the contents of `file`. For either, `-` is standard input."""
    if text is not None and file is not None:
        raise Invalid("usage", "give the text or a file, not both")
    if file is None and text != "-":
        return text
    piped = "-" in (text, file)
    name = "standard input" if piped else str(file)
    try:
        with open(sys.stdin.fileno() if piped else name, encoding="utf-8-sig", closefd=not piped) as source:
            content = source.read()
    except OSError as error:
        raise Invalid("file", f"cannot read {name}: {error.strerror}") from error
    except UnicodeError as error:
        raise Invalid("file", f"{name} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in content:
        raise Invalid("file", f"{name} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return content


def read_json(file: str) -> object:
    import json

    try:
        return json.loads(read_text(None, file) or "")
    except (ValueError, RecursionError) as error:
        raise Invalid("file", f"{file} is not JSON: {error}") from error


def add_text(parser: argparse.ArgumentParser, name: str) -> None:
    """Adds the positional text that `required_text` reads. The command also sets `FREE_TEXT = True`."""
    parser.add_argument("text", nargs="?", metavar=name.upper(), help=f"the {name}; - reads standard input")
    parser.add_argument("--file", metavar="FILE", help=f"read the {name} from a file")


def add_attach(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--attach", action="append", default=[], metavar="FILE", help="send a file or an image with it; repeatable"
    )


def required_text(args: argparse.Namespace, name: str) -> str:
    text = read_text(args.text, args.file)
    if not text or text.isspace():
        raise Invalid("usage", f"the {name} is empty; give it as an argument, with --file, or as - for standard input")
    return text


def seconds(text: str) -> float:
    """An argparse type for a duration: `90`, `90s`, `15m` or `2h`."""
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:].lower())
    try:
        value = float(text[:-1] if unit else text) * (unit or 1)
    except ValueError:
        value = -1
    if not 0 <= value < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90, 15m or 2h")
    return value


def dollars(text: str) -> float:
    """An argparse type for an amount: `5` or `$2.50`."""
    try:
        value = float(text.removeprefix("$"))
    except ValueError:
        value = -1
    if not 0 < value < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of dollars such as 5 or 2.50")
    return value


def confirm(question: str, *, yes: bool) -> None:
    """Returns only if `--yes` was given or a person at a terminal agrees."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Invalid("confirm", f"{question} Nothing was changed; add --yes to go ahead")
    if ask(f"{question} [y/N]").lower() not in ("y", "yes"):
        raise Invalid("confirm", "nothing was changed")


def ask(question: str, default: str = "") -> str:
    """One line from the person. The question goes to standard error, which keeps standard output for the result."""
    write(f"{question} [{default}] " if default else f"{question} ", sys.stderr)
    if not (answer := sys.stdin.readline()):
        raise Invalid("no_answer", "the input ended before the answer; --yes asks nothing")
    return answer.strip() or default
