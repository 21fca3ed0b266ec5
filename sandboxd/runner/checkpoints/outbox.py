"""Checkpoints that the server has yet to store. Each is a file, so that it outlives the runner."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sandboxd.errors import NotFound
from sandboxd.link.session import Stream

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import Piece, PieceParams

_CHUNK = 2**18
_MOST_LISTED = 100


def new_id() -> str:
    """An id that sorts after the earlier ones."""
    return f"{time.time_ns():016x}{os.urandom(4).hex()}"


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loop, self._added = asyncio.get_running_loop(), asyncio.Event()
        for draft in folder.glob("draft-*"):
            draft.unlink()

    @contextmanager
    def adding(self, piece: Piece) -> Iterator[IO[bytes]]:
        """A file for the piece's content, which joins the outbox if it is not left empty. Any thread may call this."""
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"draft-{piece['id']}"
        try:
            with draft.open("wb") as file:
                yield file
            if draft.stat().st_size:
                draft.replace(self._folder / f"{piece['id']}.{piece['parent']}.{piece['thread']}")
                self._loop.call_soon_threadsafe(self._added.set)
        finally:
            draft.unlink(missing_ok=True)

    def _files(self) -> dict[str, Path]:
        return {path.name.partition(".")[0]: path for path in sorted(self._folder.glob("*.*.*"))}

    def ids(self) -> list[str]:
        return list(self._files())

    def remove(self, ids: list[str]) -> None:
        for id, path in self._files().items():
            if id in ids:
                path.unlink()

    async def next(self) -> list[Piece]:
        """The oldest pieces, as soon as there are any."""
        while not (files := self._files()):
            self._added.clear()
            await self._added.wait()
        pieces: list[Piece] = []
        for path in list(files.values())[:_MOST_LISTED]:
            id, parent, thread = path.name.split(".")
            pieces.append({"id": id, "parent": parent, "thread": thread, "size": path.stat().st_size})
        return pieces

    async def send(self, params: PieceParams, stream: Stream) -> None:
        if not (path := self._files().get(params["id"])):
            raise NotFound("no_checkpoint", "The sandbox has no such checkpoint.")
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                await stream.write(chunk)
        stream.end()
