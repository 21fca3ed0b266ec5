"""Numbers events, keeps them on disk until the control plane has committed them, and sends them in batches."""

import asyncio
import marshal
import os
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from sandboxd.link.session import Link, LinkClosed
from sandboxd.rules.event_types import OutputStream, Report

THREAD_WINDOW = 2**20  # uncommitted bytes at which a thread waits
TOTAL_WINDOW = 16 * 2**20  # past this, so does every thread that has anything uncommitted
BATCH = 2 * 2**20
BATCH_EVENTS = 2000
CHUNK = 256 * 1024  # characters at which merged output becomes an event
LINGER = 0.05  # longest time for which output stays off the disk, to be merged with what follows
SLACK = 16 * 2**20  # committed bytes that the file may hold
_SAME_RUN: Final = ("stream", "turn", "attempt")  # output is merged while these stay the same


class SpooledEvent(Report, total=False):
    """A runner's event with its report. Of its own fields, the spool reads only those of output, to merge it."""

    stream: OutputStream
    text: str


class Record(NamedTuple):
    seq: int
    size: int
    event: SpooledEvent


class Spool:
    """The queue of events that the control plane has not committed, with a copy in a file.

    The file is only ever read after a restart. When it cannot be written, events still flow from memory.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = folder / "id"
        if not name.exists() or not name.stat().st_size:
            name.write_text(os.urandom(12).hex())
        self.id = name.read_text()
        self._path = folder / "events"
        self._file = self._path.open("ab", buffering=0)
        self._written = 0
        self._whole = True  # false once a write has failed: what follows a gap is not written
        self._records: deque[Record] = deque()
        self._next = 1
        self._merging: dict[str, SpooledEvent] = {}
        self._linger: asyncio.TimerHandle | None = None
        self._sizes: Counter[str] = Counter()
        self._total = 0
        self._added = asyncio.Event()
        self._freed = asyncio.Event()
        self._recover()

    def _recover(self) -> None:
        with self._path.open("rb") as file, suppress(EOFError, ValueError, TypeError):  # the last write may be torn
            while True:
                seq, event = marshal.load(file)
                self._keep(Record(seq, file.tell() - self._written, event))
                self._written = file.tell()
        self._file.truncate(self._written)

    def add(self, event: SpooledEvent) -> None:
        """Number an event and queue it, without waiting. Any event but output is on disk when this returns."""
        thread = event["thread"]
        last = self._merging.get(thread)
        if last and event["type"] == "output" and all(last[key] == event[key] for key in _SAME_RUN):
            last["text"] += event["text"]
        else:
            self._seal(thread)
            last = self._merging[thread] = event
        if last["type"] != "output" or len(last["text"]) >= CHUNK:
            self._seal(thread)
        elif not self._linger:
            self._linger = asyncio.get_running_loop().call_later(LINGER, self._seal_all)
        self._added.set()

    async def room(self, thread: str) -> None:
        """Wait while this thread is too far ahead of the log."""
        while self._sizes[thread] >= (THREAD_WINDOW if self._total < TOTAL_WINDOW else 1):
            self._freed.clear()
            await self._freed.wait()

    def _seal_all(self) -> None:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        for thread in list(self._merging):
            self._seal(thread)

    def _seal(self, thread: str) -> None:
        if event := self._merging.pop(thread, None):
            data = _encoded(self._next, event)
            self._keep(Record(self._next, len(data), event))
            if self._whole:
                self._whole = False
                with suppress(OSError):
                    self._whole = self._file.write(data) == len(data)
                self._written += len(data)

    def _keep(self, record: Record) -> None:
        self._records.append(record)
        self._next = record.seq + 1
        self._sizes[record.event["thread"]] += record.size
        self._total += record.size

    def acknowledge(self, seq: int) -> None:
        """Drop the events up to `seq`, which the control plane has committed."""
        self._next = max(self._next, seq + 1)
        while self._records and self._records[0].seq <= seq:
            record = self._records.popleft()
            thread = record.event["thread"]
            self._total -= record.size
            self._sizes[thread] -= record.size
            if not self._sizes[thread]:
                del self._sizes[thread]
        self._freed.set()
        if self._written > 2 * self._total + SLACK or not self._whole or (not self._records and self._written > CHUNK):
            with suppress(OSError):
                self._compact()

    def _compact(self) -> None:
        if self._records:
            draft = self._path.with_suffix(".new")
            draft.write_bytes(b"".join(_encoded(record.seq, record.event) for record in self._records))
            draft.replace(self._path)
            self._file.close()
            self._file = self._path.open("ab", buffering=0)
        else:
            self._file.truncate(0)
        self._written, self._whole = self._total, True

    async def send(self, link: Link) -> None:
        """Send until the link ends, with one batch in flight."""
        while True:
            self._added.clear()
            self._seal_all()
            batch: list[SpooledEvent] = []
            size = 0
            for record in self._records:
                if batch and (size + record.size > BATCH or len(batch) == BATCH_EVENTS):
                    break
                batch.append(record.event)
                size += record.size
            if not batch:
                await self._added.wait()
                continue
            first = self._records[0].seq
            try:
                await link.call("events", {"spool": self.id, "first": first, "events": batch})
            except LinkClosed:
                return
            except Exception:  # the store is in trouble; sending again is safe, as events are numbered
                await asyncio.sleep(1)
            else:
                self.acknowledge(first + len(batch) - 1)

    def close(self) -> None:
        self._seal_all()
        self._file.close()


def _encoded(seq: int, event: SpooledEvent) -> bytes:
    return marshal.dumps((seq, event))  # type: ignore[arg-type]  # A TypedDict is a plain dict.
