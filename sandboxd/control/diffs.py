"""What a thread changed, for reading."""

from typing import Any

from sandboxd.control.plane import Plane
from sandboxd.control.work import opened
from sandboxd.model.thread import Thread

LONGEST_DIFF = 4 * 2**20


async def diff(plane: Plane, thread: Thread, *, stat: bool) -> dict[str, Any]:
    text = bytearray()
    async with opened(plane, thread) as work:
        if not stat:
            async with work.diff() as chunks:
                async for chunk in chunks:
                    text += chunk
                    if len(text) > LONGEST_DIFF:
                        break
        return {
            "base": work.start,
            "files": await work.files(),
            "submodules": work.changed_submodules,
            "text": text[:LONGEST_DIFF].decode(errors="replace"),
            "truncated": len(text) > LONGEST_DIFF,
        }
