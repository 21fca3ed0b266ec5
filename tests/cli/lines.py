"""Checks a command as it is written in help or in the manual, without running it."""

import shlex
from itertools import takewhile

from sandboxd.cli import commands, dispatch


def parse_line(line):
    """Raises if the `sandboxd` command at the start of this line of shell would be refused."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    _, *argv = takewhile(lambda word: not word or word.strip("|<>&;()"), lexer)
    module, words = commands, ["sandboxd"]
    while dispatch.is_group(module):
        words.append(argv.pop(0))
        module = dispatch.members(module)[words[-1]]
    dispatch.parse(module, words, argv)
