"""One thread's way into the spool."""

import time
from contextlib import suppress
from typing import Any

from sandboxd.runner.context import Context
from sandboxd.runner.spool import CHUNK

# What ends a run of text, so that no later chunk can complete a secret.
_BREAKS = {"tool.started", "tool.finished", "turn.ended"}


class Journal:
    def __init__(self, context: Context, thread: str) -> None:
        self._context = context
        self._thread = thread
        self._sent = context.settings.spool / "sent" / thread
        self._held: dict[str, str] = {}
        self.turn = self.attempt = 0

    def begin(self, turn: int, attempt: int) -> None:
        self.flush()
        self.turn, self.attempt = turn, attempt

    def was_sent(self) -> bool:
        """Whether this attempt's prompt may have reached a harness already, before the runner restarted."""
        with suppress(OSError):
            return self._sent.read_text() == f"{self.turn} {self.attempt}"
        return False

    def write(self, type: str, fields: dict[str, Any]) -> None:
        secrets = self._context.environment.secrets
        if type == "output":
            stream, text = fields["stream"], fields["text"]
            text = text if text.isascii() else text.encode(errors="replace").decode()
            ready, self._held[stream] = secrets.split(self._held.get(stream, "") + text)
            self._output(stream, ready)
            return
        if type in _BREAKS:
            self.flush()
        elif type == "message.sent":
            with suppress(OSError):
                self._sent.write_text(f"{self.turn} {self.attempt}")
        self._add(type, secrets.clean(fields))

    def flush(self) -> None:
        for stream, text in self._held.items():
            self._output(stream, self._context.environment.secrets.mask(text))
        self._held.clear()

    async def room(self) -> None:
        await self._context.spool.room(self._thread)

    def _output(self, stream: str, text: str) -> None:
        for start in range(0, len(text), CHUNK):
            self._add("output", {"stream": stream, "text": text[start : start + CHUNK]})

    def _add(self, type: str, fields: dict[str, Any]) -> None:
        place = {"thread": self._thread, "turn": self.turn, "attempt": self.attempt, "type": type, "at": time.time()}
        self._context.spool.add(fields | place)
