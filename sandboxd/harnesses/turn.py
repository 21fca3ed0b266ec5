"""The state and the events of a running turn."""

import asyncio
import time
from typing import Any, NamedTuple

from sandboxd.harnesses import images
from sandboxd.harnesses.base import AdapterHost, Outcome


class RunningTool(NamedTuple):
    name: str
    input: object
    since: float


class Turn:
    """One of our turns, which may span several of the harness's own. It writes the turn's events."""

    def __init__(self, host: AdapterHost) -> None:
        self._host = host
        self.unread: dict[str, list[str]] = {}  # the harness's name for a prompt -> our message ids
        self.steers: dict[str, str] = {}  # message id -> text, in case the harness drops one
        self.idle = asyncio.Event()
        self.begun = asyncio.Event()  # The harness has taken the prompt.
        self.cut_in = False  # The harness was interrupted for a message, and `steers` is what it gets next.
        self.answer = ""
        self.failure: tuple[str, str] | None = None
        self.given_up: tuple[str, str] | None = None
        self.interruption = asyncio.Event()
        self.retries = 0  # of the present model call
        self.cuts = 0  # replies in a row that met the output limit
        self.forgotten = ""  # the text of a cut reply, if the harness has left it out of the conversation
        self.progress = 0  # grows with whatever the model says or does
        self.tools: dict[str, RunningTool] = {}
        self._line_open = False
        self._new_message = True
        self._cut_part = ""  # The start of the answer, if it met the output limit.

    @property
    def interrupted(self) -> bool:
        return self.interruption.is_set()

    async def consumed(self, key: str) -> None:
        for id in self.unread.pop(key, []):
            self.begun.set()
            self.steers.pop(id, None)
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
        if id not in self.tools:
            self.progress += 1
            self.cuts, self._cut_part = 0, ""
            self.tools[id] = RunningTool(name, input, time.monotonic())
            await self._host.emit({"type": "tool.started", "call_id": id, "name": name, "input": input})

    async def tool_finished(self, id: str, output: str, is_error: bool, content: object = None) -> None:
        """Log a call's end, and the images among the blocks in `content`."""
        if id in self.tools:
            name, _, since = self.tools.pop(id)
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
            for data in images.in_result(content):
                await self._host.emit({"type": "tool.image", "call_id": id, "base64": data})

    async def end(self) -> Outcome:
        for id in list(self.tools):
            await self.tool_finished(id, "The turn ended before this call did.", self.failure is not None)
        if self.failure:
            reason, detail = self.given_up or self.failure
            return Outcome("failed", reason, detail[:2000], self.answer)
        return Outcome("completed", answer=self.answer)
