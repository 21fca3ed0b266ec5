"""Finds a command's module by its name, and parses its arguments.

A package in `commands/` is a group. A module is a command: its docstring is its help, `arguments(parser)` declares
its arguments, and `run(args)` returns its exit code, or None for success.
"""

from __future__ import annotations

import argparse
import sys

from sandboxd import __version__
from sandboxd.cli import commands, exits
from sandboxd.errors import Invalid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Invalid("usage", f"{message}; see `{self.prog} --help`")


def run(argv: list[str]) -> int:
    if argv == ["--version"]:
        print(f"sandboxd {__version__}")
        return exits.OK
    module: ModuleType = commands
    words, rest, early = ["sandboxd"], list(argv), []
    while is_group(module):
        if not rest or rest[0] in ("-h", "--help", "help"):
            print(_group_help(module, words), file=sys.stdout if rest else sys.stderr)
            return exits.OK if rest else exits.USAGE
        word = rest.pop(0)
        if word == "--json":
            early.append(word)
        else:
            module = _member(module, word, words)
            words.append(word)
    return module.run(parse(module, words, early + rest)) or exits.OK


def parse(command: ModuleType, words: list[str], argv: list[str]) -> argparse.Namespace:
    parser = parser_for(command, words)
    return parser.parse_args(_protect_text(parser, argv, free_text=getattr(command, "FREE_TEXT", False)))


def is_group(module: ModuleType) -> bool:
    return hasattr(module, "__path__")


def members(group: ModuleType) -> dict[str, ModuleType]:
    import pkgutil

    found = {}
    for name in sorted(info.name for info in pkgutil.iter_modules(group.__path__) if not info.name.startswith("_")):
        try:
            found[name.replace("_", "-")] = _load(f"{group.__name__}.{name}")
        except ImportError:
            continue  # It needs a library that a sandbox does not have.
    return found


def summary(module: ModuleType) -> str:
    return (module.__doc__ or "").partition("\n")[0]


def parser_for(command: ModuleType, words: list[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=" ".join(words),
        description=command.__doc__,
        allow_abbrev=False,
        # Without a width, argparse imports shutil to ask the terminal for one, at every start.
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=30, width=100),
    )
    if hasattr(command, "arguments"):
        command.arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _load(name: str) -> ModuleType:
    __import__(name)
    return sys.modules[name]


def _member(group: ModuleType, word: str, words: list[str]) -> ModuleType:
    name = f"{group.__name__}.{word.replace('-', '_')}"
    if word.replace("-", "").isalnum() and word[0] != "-":
        try:
            return _load(name)
        except ModuleNotFoundError as error:
            if error.name != name:
                raise
    import difflib

    known = members(group)
    near = difflib.get_close_matches(word, known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(known)}"
    raise Invalid("usage", f"`{' '.join(words)}` has no command {word!r}; {hint}")


def _group_help(group: ModuleType, words: list[str]) -> str:
    listed = "\n".join(f"  {name:<14}{summary(module)}" for name, module in members(group).items())
    return f"usage: {' '.join(words)} COMMAND ...\n\n{(group.__doc__ or '').strip()}\n\ncommands:\n{listed}"


def _protect_text(parser: argparse.ArgumentParser, argv: list[str], *, free_text: bool) -> list[str]:
    """Keeps argparse from reading text that starts with `-` as an option.

    That is the value after any option, and with `free_text` any other word. One that looks like an option is refused.
    """
    known = parser._option_string_actions
    result: list[str] = []
    texts: list[str] = []
    rest = list(argv)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        if word in known and known[word].nargs is None and rest and rest[0] not in known:
            if _looks_like_an_option(value := rest.pop(0)):
                flag = value.partition("=")[0]
                parser.error(f"unknown option {flag}; if that is the value of {word}, write {word}={value}")
            result += [f"{word}={value}"] if value.startswith("-") else [word, value]
        elif free_text and word.partition("=")[0] not in known:
            if _looks_like_an_option(word):
                parser.error(f"unknown option {word.partition('=')[0]}; if that is the text to send, put -- before it")
            texts.append(word)
        else:
            result.append(word)
    return [*result, "--", *texts, *rest[1:]] if texts else result + rest


def _looks_like_an_option(word: str) -> bool:
    """`-w`, `--wait` or `--title=a b`, also with the long dash that editors put for `--`. Not `- item` or `-1`."""
    flag = word.partition("=")[0]
    name = flag.lstrip("-\N{EN DASH}\N{EM DASH}")
    return name != flag and name[:1].isalpha() and name.replace("-", "_").isidentifier() and name.isascii()
