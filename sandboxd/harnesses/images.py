"""Images on their way to a harness, and those that its tools return."""

import base64
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandboxd.rules.attachments import LARGEST_TOOL_IMAGE, OTHER, media_type

_LONGEST_BASE64 = (LARGEST_TOOL_IMAGE + 2) // 3 * 4


class Image(NamedTuple):
    path: Path
    media_type: str

    def base64(self) -> str:
        return base64.b64encode(self.path.read_bytes()).decode()

    def block(self) -> dict[str, str]:
        """The image as MCP, ACP and Pi write one."""
        return {"type": "image", "data": self.base64(), "mimeType": self.media_type}


def in_result(content: object) -> Iterator[str]:
    """The base64 of each image among a tool result's blocks, in MCP's shape or in Anthropic's."""
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and block.get("type") == "image":
            source = block.get("source")
            data = (source if isinstance(source, dict) else block).get("data")
            if isinstance(data, str) and len(data) <= _LONGEST_BASE64:
                yield data


def as_result(path: Path) -> list[dict[str, str]]:
    """The result of a tool that showed the model this file, for a harness that reports only the path."""
    with suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            content = file.read(LARGEST_TOOL_IMAGE + 1)
            if media_type(content) != OTHER:
                return [{"type": "image", "data": base64.b64encode(content).decode()}]
    return []
