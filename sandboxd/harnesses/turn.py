"""The state and the events of a running turn."""

import asyncio
import time
from typing import Any

from sandboxd.harnesses.base import AdapterHost, Outcome


class Turn:
    """One of our turns, which may span several of the harness's own. It writes the turn's events."""

    def __init__(self, host: AdapterHost) -> None:
        self._host = host
        self.unread: dict[str, list[str]] = {}  # the harness's name for a prompt -> our message ids
        self.steers: dict[str, str] = {}  # message id -> text, in case the harness drops one
        self.idle = asyncio.Event()
        self.answer = ""
        self.failure: tuple[str, str] | None = None
        self.given_up: tuple[str, str] | None = None
        self.interruption = asyncio.Event()
        self.retries = 0  # of the present model call
        self.cuts = 0  # replies in a row that met the output limit
        self.forgotten = ""  # the text of a cut reply, if the harness has left it out of the conversation
        self.progress = 0  # grows with whatever the model says or does
        self._tools: dict[str, tuple[str, float]] = {}
        self._line_open = False
        self._new_message = True
        self._cut_part = ""  # The start of the answer, if it met the output limit.

    @property
    def interrupted(self) -> bool:
        return self.interruption.is_set()

    async def consumed(self, key: str) -> None:
        for id in self.unread.pop(key, []):
            self._cut_part = ""  # The reply to a steer is a new one.
            await self._host.emit({"type": "message.consumed", "message_id": id})

    def next_message(self) -> None:
        self._new_message = True

    def reply_cut(self) -> None:
        """Note that the reply met the output limit, so the next one is the rest of the same message."""
        self.cuts += 1
        if not self._new_message:  # It may have been cut before any text.
            self._cut_part = self.answer

    def reply_begins_again(self) -> None:
        """Take the forgotten reply out of the answer, since the harness asks for it anew."""
        self._cut_part, self.forgotten = self._cut_part.removesuffix(self.forgotten), ""

    async def say(self, text: object) -> None:
        if not (text and isinstance(text, str)):
            return
        self.progress += 1
        if self._cut_part == self.answer != "":
            self._new_message = False
        gap = "\n" if self._new_message and self._line_open else ""
        self.answer = (self._cut_part if self._new_message else self.answer) + text
        self._new_message, self._line_open = False, not text.endswith("\n")
        await self._host.emit({"type": "output", "stream": "assistant", "text": gap + text})

    async def think(self, text: object) -> None:
        if text and isinstance(text, str):
            self.progress += 1
            await self._host.emit({"type": "output", "stream": "thinking", "text": text})

    async def tool_started(self, id: str, name: str, input: Any) -> None:
        self.next_message()
        if id not in self._tools:
            self.progress += 1
            self.cuts, self._cut_part = 0, ""
            self._tools[id] = name, time.monotonic()
            await self._host.emit({"type": "tool.started", "call_id": id, "name": name, "input": input})

    async def tool_finished(self, id: str, output: str, is_error: bool) -> None:
        if id in self._tools:
            name, since = self._tools.pop(id)
            await self._host.emit(
                {
                    "type": "tool.finished",
                    "call_id": id,
                    "name": name,
                    "output": output,
                    "is_error": is_error,
                    "duration": time.monotonic() - since,
                }
            )

    async def end(self) -> Outcome:
        for id in list(self._tools):
            await self.tool_finished(id, "The turn ended before this call did.", self.failure is not None)
        if self.failure:
            reason, detail = self.given_up or self.failure
            return Outcome("failed", reason, detail[:2000], self.answer)
        return Outcome("completed", answer=self.answer)
