"""Recognizes a file's text under another name and after edits, by digests of the lines that it added."""

import string
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path

from sandboxd.workspaces.git import Git, lines
from sandboxd.workspaces.publish.outgoing import Change

Sample = list[int]
"""The digests of some of the lines that one change added."""

_SAMPLED = 16
_READ = 2**20  # bytes, from the start of each file
_TELLING = 20  # letters and digits: fewer may be in any file, so they count only in one that has little else
_LAYOUT = (string.punctuation + " \t\r").encode()


async def samples(git: Git, repository: Path, changes: Sequence[Change]) -> list[Sample]:
    added = _added_lines(git, repository, changes)
    return [sorted(digests, key=lambda each: each % 2**32)[:_SAMPLED] async for _, digests in added if digests]


async def alike(git: Git, repository: Path, changes: Sequence[Change], wanted: Sequence[Sample]) -> set[Change]:
    """The changes that add half or more of a sample's text."""
    by_line: defaultdict[int, list[Sample]] = defaultdict(list)
    for sample in wanted:
        for digest in sample:
            by_line[digest].append(sample)
    found = set()
    async for change, digests in _added_lines(git, repository, changes if wanted else ()):
        least = min(_TELLING, _length(digests) / 4)
        candidates = (sample for digest in digests & by_line.keys() for sample in by_line[digest])
        if any(_length(digests.intersection(each)) >= max(least, _length(each) / 2) for each in candidates):
            found.add(change)
    return found


def _digests(text: bytes) -> set[int]:
    """Each line's length and checksum. Indentation, quotes and comment marks make no difference."""
    return {len(line) << 32 | zlib.crc32(line) for line in text.translate(None, _LAYOUT).split(b"\n") if line}


def _length(digests: Iterable[int]) -> int:
    return sum(digest >> 32 for digest in digests)


async def _added_lines(git: Git, repository: Path, changes: Sequence[Change]) -> AsyncIterator[tuple[Change, set[int]]]:
    if not changes:
        return
    blobs = lines(blob for change in changes for blob in (change.old_blob, change.blob))
    async with git.stream(repository, "cat-file", "--batch", stdin=blobs) as chunks:
        texts = _starts(chunks)
        for change in changes:
            old, new = await anext(texts), await anext(texts)
            yield change, _digests(new) - _digests(old)


async def _starts(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The start of each object that `git cat-file --batch` prints. A missing one is empty."""
    held = bytearray()
    while True:
        while (end := held.find(b"\n")) < 0:
            held += await anext(chunks)
        header, text = held[:end].split(), bytearray()
        del held[: end + 1]
        left = int(header[2]) + 1 if len(header) == 3 else 0
        while left:
            held += b"" if held else await anext(chunks)
            taken = min(left, len(held))
            text += held[: min(taken, _READ - len(text))]
            del held[:taken]
            left -= taken
        yield bytes(text)
