"""What an attachment may be called, and which attachments are images."""

import re

MOST_FILES = 20
"""Of one message."""
LARGEST_TOOL_IMAGE = 8 * 2**20
OTHER = "application/octet-stream"
NAME_BYTES = 255

_IMAGES = {  # The kinds that every model API takes. None can hold a script.
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
# Separators, control characters, surrogates, and the marks that reorder text or end a line.
_NOT_IN_A_NAME = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def media_type(content: bytes) -> str:
    """An image's type, or `OTHER`. Only the content counts: a name or a sender's word could be anything."""
    return next((kind for kind, start in _IMAGES.items() if start.match(content)), OTHER)


def is_plain_name(name: str) -> bool:
    """Whether this names a file in a folder, and nothing outside it."""
    return name not in ("", ".", "..") and not _NOT_IN_A_NAME.search(name) and len(name.encode()) <= NAME_BYTES
