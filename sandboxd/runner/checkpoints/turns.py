"""The checkpoints around one thread's turns. One that cannot be taken is an event, and never fails the turn."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from sandboxd.rules.event_types import CheckpointTaken, FilesChanged
from sandboxd.rules.link_messages import CheckCommand, CheckpointRules, TurnCommand
from sandboxd.runner.checkpoints.capture import Checkpoints
from sandboxd.runner.context import Context
from sandboxd.runner.log.journal import Journal

T = TypeVar("T")
_MOST_PATHS = 2000


class TurnCheckpoints:
    def __init__(self, context: Context, checkpoints: Checkpoints, journal: Journal, thread: str) -> None:
        self._context, self._all, self._journal, self._thread = context, checkpoints, journal, thread
        self._rules: CheckpointRules | None = None
        self._start: str | None = None
        self._opening: str | None = None
        self._ending: asyncio.Task[None] | None = None
        self._first: str | None = None
        """The files with which the thread began."""

    async def begin(self, command: TurnCommand | CheckCommand) -> None:
        """Note what the turn starts from. It also waits for a rewind that is under way."""
        if not (rules := command.get("checkpoint")):
            return
        await self.ended()
        turns = self._all.turns
        turns[self._thread] = set(turns) - {self._thread}
        for other in turns[self._thread]:
            turns[other].add(self._thread)
        self._rules, self._start, self._opening = rules, None, None
        self._start = await self._files(rules, report=False)  # What keeps failing is reported at the turn's end.
        if command["turn"] == 1 and self._first is None:
            self._first = self._start
            self._opening = await self._attempt(self._all.conversation(self._thread), report=False)

    def end_soon(self) -> None:
        """Start capturing what the attempt has left, unless that has been done."""
        rules, self._rules = self._rules, None
        if rules:
            self._ending = self._context.background(self._end(rules, self._journal.turn, self._journal.attempt))

    async def ended(self) -> None:
        if self._ending and not self._ending.done():
            await asyncio.wait([self._ending])

    async def end(self) -> None:
        self.end_soon()
        await self.ended()

    async def _end(self, rules: CheckpointRules, turn: int, attempt: int) -> None:
        try:
            files = await self._files(rules, report=True)
        finally:
            beside = self._all.turns.pop(self._thread, set())
        conversation = await self._attempt(self._all.conversation(self._thread), report=True)
        measured = await self._all.compare(self._first, files) if rules.get("measure") else None
        taken = CheckpointTaken(
            type="checkpoint.taken",
            start=self._start,
            opening=self._opening,
            files=files,
            conversation=conversation,
            beside=sorted(beside)[:100],
        )
        if measured:
            taken["change"] = measured[0]
        self._journal.write_for(taken, turn, attempt)
        if self._start != files:
            self._context.background(self._name_changed_files(self._start, files, turn, attempt))

    async def _name_changed_files(self, before: str | None, after: str | None, turn: int, attempt: int) -> None:
        _, paths = await self._all.compare(before, after) or (None, [])
        mask = self._context.environment.secrets.mask
        if names := [mask(path) for path in paths if path.isprintable() and len(path) < 280][:_MOST_PATHS]:
            self._journal.write_for(FilesChanged(type="files.changed", paths=names), turn, attempt)

    async def _files(self, rules: CheckpointRules, *, report: bool) -> str | None:
        alone = len(self._all.turns) == 1 and not rules.get("measure")
        id = await self._attempt(self._all.files(rules, may_tidy=alone and not report), report=report)
        if report and (packing := self._all.packing(id)):
            packing.add_done_callback(lambda done: self._report(None if done.cancelled() else done.result()))
        return id

    async def _attempt(self, work: Awaitable[T], *, report: bool) -> T | None:
        try:
            return await work
        except Exception as error:
            self._report(str(error) if report else None)
            return None

    def _report(self, failure: str | None) -> None:
        if failure:
            self._journal.write({"type": "checkpoint.failed", "message": f"this turn has no checkpoint: {failure}"})
