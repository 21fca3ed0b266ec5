"""A delegation tree in memory. The rules change it, and it collects what the store must then commit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol, overload

from sandboxd.errors import Conflict
from sandboxd.rules.event_types import Candidate, LogEvent, PostedEvent
from sandboxd.rules.link_messages import CommandBody, CommandOp, DeliveryBody, PermissionBody
from sandboxd.rules.trees.thread import EXTERNAL, Command, Event, Message, MessageKind, PoolEntry, Thread, Turn

_CUTTABLE = ("output", "tool.started", "tool.finished")


@dataclass(frozen=True)
class Limits:
    depth: int
    running: int
    threads: int
    budget_usd: float
    turns: int
    message: int
    waiting_messages: int
    log: int


class TreeContext(Protocol):
    """What the rules need to know from outside the tree."""

    def wake(self, sandbox_id: str) -> str | None:
        """Ask for a sandbox: None if it can take a turn now, else why not."""

    def is_ready(self, sandbox_id: str) -> bool:
        """Whether it has finished starting and is not asleep, so that threads may have processes in it."""

    def output(self, thread: Thread, limit: int) -> str:
        """The start of what the thread has written in its present turn."""

    def candidate(self, thread: Thread) -> Candidate:
        """The thread's row in the comparison of a best-of."""

    def waiting_bytes(self, thread: Thread) -> int:
        """The size of the messages that are on their way to the thread."""

    def is_cooling(self, user: str, entry: PoolEntry) -> bool: ...

    def cool(self, user: str, entry: PoolEntry) -> None:
        """Make this user's threads avoid a pool entry for a while.

        It is only for that user: a sandbox can invent or provoke a failure, which must not move anyone else's threads.
        """


class Tree:
    """The threads of one tree that are not archived, with their open messages, at one instant."""

    def __init__(
        self, threads: Iterable[Thread], messages: Iterable[Message], limits: Limits, context: TreeContext, now: float
    ) -> None:
        self.limits = limits
        self.context = context
        self.now = now
        self.threads: dict[str, Thread] = {}
        self.children: dict[str | None, list[Thread]] = defaultdict(list)
        self.inbox: dict[str, list[Message]] = defaultdict(list)
        self.events: list[Event] = []
        self.commands: list[Command] = []
        self.turns: list[Turn] = []
        for thread in threads:
            self.add(thread)
        for message in messages:
            self.inbox[message.thread_id].append(message)

    def add(self, thread: Thread) -> None:
        self.threads[thread.id] = thread
        self.children[thread.parent_id].append(thread)

    def live(self, thread_id: str) -> Thread:
        thread = self.threads.get(thread_id)
        if thread is None or thread.status == "archived":
            raise Conflict("archived", f"thread {thread_id} is archived; spawn a new one")
        return thread

    def parent(self, thread: Thread) -> Thread | None:
        return self.threads.get(thread.parent_id) if thread.parent_id else None

    def lineage(self, thread: Thread) -> Iterator[Thread]:
        """The thread, then its ancestors."""
        current: Thread | None = thread
        while current:
            yield current
            current = self.parent(current)

    def subtree(self, thread: Thread, *, sides: bool = True) -> list[Thread]:
        """The thread, then its descendants, each after its parent."""
        found = [thread]
        for member in found:
            found.extend(child for child in self.children[member.id] if sides or not child.side)
        return found

    def active_descendants(self, thread: Thread) -> list[Thread]:
        return [member for member in self.subtree(thread, sides=False)[1:] if member.active]

    def pending(self, thread: Thread) -> list[Message]:
        """The messages that wait for a turn of the thread, held ones included."""
        waiting = [message for message in self.inbox[thread.id] if message.state in ("waiting", "kept")]
        return waiting if thread.is_agent else [message for message in waiting if message.kind == "message"]

    def has_work(self, thread: Thread) -> bool:
        return any(message.wakes for message in self.pending(thread))

    def will_report(self, thread: Thread) -> bool:
        """Whether another turn of the thread is sure to settle: an open one, or one that a message or notice starts."""
        if thread.active or thread.halted:
            return thread.active
        children = (child for child in self.children[thread.id] if thread.is_agent and not child.side)
        return self.has_work(thread) or any(map(self.will_report, children))

    def log(self, thread: Thread, event: LogEvent) -> int:
        """Add an event to the thread's log, and return its `seq`."""
        return self._append(thread, event, self.now, thread.turn)

    def log_reported(self, thread: Thread, event: LogEvent, at: float, turn: int, size: int) -> None:
        """Log what a sandbox reported. Past the thread's limit its output is dropped, and the cut is marked once."""
        if thread.log_bytes > self.limits.log * (1 if event["type"] in _CUTTABLE else 2):
            return
        before, thread.log_bytes = thread.log_bytes, thread.log_bytes + size
        self._append(thread, event, min(at, self.now), turn)
        if before <= self.limits.log < thread.log_bytes:
            message = f"the log has reached its limit of {self.limits.log} bytes (limits.log); later output is dropped"
            self.log(thread, {"type": "log.cut", "message": message})

    def _append(self, thread: Thread, event: LogEvent, at: float, turn: int) -> int:
        thread.last_seq += 1
        thread.updated_at = self.now
        self.events.append(Event(thread.id, thread.last_seq, at, turn, event))
        return thread.last_seq

    def post(self, to: Thread, kind: MessageKind, sender: Thread | None, event: PostedEvent) -> Message:
        """Log an event for `to`, and put it on its way as a message."""
        message = Message(to.id, to.last_seq + 1, to.root_id, kind)
        if sender:
            message.sender_id, message.sender_turn = sender.id, sender.turn
        event = event.copy()
        event["message_id"] = message.id
        self.log(to, event)
        if to.provider == EXTERNAL:
            message.state = "unread"
            to.unread += 1
        # A shell would run the text, so all but what was meant as a command or an answer is only recorded.
        if to.is_agent or message.state == "unread" or kind in ("message", "answer", "question"):
            self.inbox[to.id].append(message)
        return message

    def consume(self, thread: Thread, message: Message) -> None:
        self.inbox[thread.id].remove(message)
        thread.unread -= message.state == "unread"
        self.log(thread, {"type": "message.consumed", "message_id": message.id})

    def abandon(self, thread: Thread, message: Message, cause: str) -> None:
        self.inbox[thread.id].remove(message)
        self.log(thread, {"type": "message.undelivered", "message_id": message.id, "cause": cause})

    @overload
    def command(self, thread: Thread, op: Literal["turn", "steer", "check"], body: DeliveryBody) -> None: ...
    @overload
    def command(self, thread: Thread, op: Literal["permission"], body: PermissionBody) -> None: ...
    @overload
    def command(self, thread: Thread, op: Literal["stop"]) -> None: ...
    def command(self, thread: Thread, op: CommandOp, body: CommandBody | None = None) -> None:
        assert thread.sandbox_id
        self.commands.append(Command(thread.sandbox_id, thread.id, op, body or {}))
