"""What a thread can be found by: the words of its transcript, and the files that it changed.

A term holds no ASCII character but letters and digits, so both databases take it as it is.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from sandboxd.rules.event_types import LogEvent

LONGEST = 64
"""A longer word is found by its first 64 characters."""
PROSE_BYTES = 800_000
OUTPUT_BYTES = 200_000
"""A thread's terms stop growing at these sizes: first those that tools printed. PostgreSQL's limit is 1 MiB."""
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese, where each character is a term.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # Accents and vowel signs, which `\w` leaves out.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ENDS_TEXT = ("tool.started", "check.started", "turn.settled", "failover")


def words(text: str) -> list[str]:
    """The terms of a text, each once."""
    plain = unicodedata.normalize("NFKC", _COLOUR.sub("", text)).casefold()
    return list(dict.fromkeys(word[:LONGEST] for word in _WORD.findall(plain)))


def path_term(path: str) -> str:
    """The term of a file or folder, which no word can be."""
    return "§" + hashlib.sha256(str(PurePosixPath(path)).encode(errors="replace")).hexdigest()[:16]


def file_terms(paths: Iterable[str]) -> list[str]:
    """The terms of changed files: their paths, their names and their folders."""
    files = [PurePosixPath(path) for path in paths]
    return [path_term(each) for each in {str(part) for file in files for part in (file, file.name, *file.parents)}]


def extended(terms: str, earlier: list[LogEvent], new: list[LogEvent], files: Iterable[str] = ()) -> str:
    """A thread's terms, with those of its `new` events. `earlier` are the events just before those.

    Output comes in pieces that cut words, so a word at the very end waits for the next event.
    """
    prose: list[str] = []
    printed: list[str] = []
    for stream, texts in (("assistant", prose), ("stdout", printed), ("stderr", printed)):
        text = _unfinished(_stream(earlier, stream)) + _stream(new, stream)
        texts.append(text.removesuffix(_unfinished(text)))
    for event in new:
        if event["type"] == "message" or event["type"] == "asked":
            prose.append(event["text"])
        elif event["type"] == "thread.created":
            prose.append(event["title"])
        elif event["type"] == "turn.settled":
            prose.append(event["detail"] or "")
        elif event["type"] == "tool.started":
            printed += _strings(event.get("input"))
        elif event["type"] == "tool.finished" or event["type"] == "check.finished":
            printed += _strings(event["output"])
    known, size = dict.fromkeys(terms.split()), len(terms.encode())
    of_output = words("\n".join(printed)) if size < OUTPUT_BYTES else []
    for found, room in ((file_terms(files) + words("\n".join(prose)), PROSE_BYTES), (of_output, OUTPUT_BYTES)):
        for term in found:
            if term not in known and size < room:
                known[term], size = None, size + len(term.encode()) + 1
    return f" {' '.join(known)} " if known else ""


def _stream(events: list[LogEvent], name: str) -> str:
    return "".join(
        event["text"] if event["type"] == "output" and event["stream"] == name else "\n" * (event["type"] in _ENDS_TEXT)
        for event in events
    )


def _unfinished(text: str) -> str:
    """What follows the last white space, unless that is far too long for a word."""
    tail = text[-4 * LONGEST :]
    last = "" if not tail or tail[-1].isspace() else tail.split()[-1]
    return last if len(last) < 4 * LONGEST else ""


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
