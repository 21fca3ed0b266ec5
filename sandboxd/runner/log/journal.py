"""Writes one thread's events to the spool."""

import time
from contextlib import suppress
from typing import cast

from sandboxd.rules.event_types import OutputStream, Report, RunnerEvent
from sandboxd.runner.context import Context
from sandboxd.runner.log.masking import OutputMasker
from sandboxd.runner.log.spool import CHUNK, SpooledEvent

# What ends a run of text, so that none of it is held back past the event.
_BREAKS = {"tool.started", "tool.finished", "turn.ended"}


class Journal:
    def __init__(self, context: Context, thread: str) -> None:
        self._context = context
        self._thread = thread
        self._sent = context.settings.spool / "sent" / thread
        self._masker = OutputMasker[OutputStream]()
        self.turn = self.attempt = 0

    def begin(self, turn: int, attempt: int) -> None:
        self.flush()
        self.turn, self.attempt = turn, attempt

    def was_sent(self) -> bool:
        """Whether this attempt's prompt may have reached a harness already, before the runner restarted."""
        with suppress(OSError):
            return self._sent.read_text() == f"{self.turn} {self.attempt}"
        return False

    def write(self, event: RunnerEvent) -> None:
        secrets = self._context.environment.secrets
        if event["type"] == "output":
            stream, text = event["stream"], event["text"]
            text = text if text.isascii() else text.encode(errors="replace").decode()
            self._output(self._masker.write(secrets, stream, text))
            return
        if event["type"] in _BREAKS:
            self.flush()
        elif event["type"] == "message.sent":
            with suppress(OSError):
                self._sent.write_text(f"{self.turn} {self.attempt}")
        self._add(secrets.clean(event))

    def write_for(self, event: RunnerEvent, turn: int, attempt: int) -> None:
        """Write an event about an attempt that may no longer be the present one."""
        report = Report(thread=self._thread, turn=turn, attempt=attempt, type=event["type"], at=time.time())
        self._context.spool.add(cast(SpooledEvent, {**event, **report}))

    def flush(self) -> None:
        self._output(self._masker.flush(self._context.environment.secrets))

    async def room(self) -> None:
        await self._context.spool.room(self._thread)

    def _output(self, ready: list[tuple[OutputStream, str]]) -> None:
        for stream, text in ready:
            for start in range(0, len(text), CHUNK):
                self._add({"type": "output", "stream": stream, "text": text[start : start + CHUNK]})

    def _add(self, event: RunnerEvent) -> None:
        report = Report(thread=self._thread, turn=self.turn, attempt=self.attempt, type=event["type"], at=time.time())
        self._context.spool.add(cast(SpooledEvent, {**event, **report}))
