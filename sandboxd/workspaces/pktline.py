"""Git's wire framing: four hex digits of length, then the data."""

import os
import re

FLUSH = b"0000"
DELIMITER = b"0001"


def encode(*texts: str) -> bytes:
    return b"".join(b"%04x%b" % (len(data) + 4, data) for data in map(os.fsencode, texts))


def decode(data: bytes) -> tuple[list[str], bytes]:
    """The lines before the first flush, and the bytes after it. ValueError if there is no such thing."""
    found, at = [], 0
    while (head := data[at : at + 4]) != FLUSH:
        if not re.fullmatch(rb"[0-9a-f]{4}", head) or (size := int(head, 16)) < 4 or at + size > len(data):
            raise ValueError("not a git packet")
        found.append(os.fsdecode(data[at + 4 : at + size]).removesuffix("\n"))
        at += size
    return found, data[at + 4 :]
