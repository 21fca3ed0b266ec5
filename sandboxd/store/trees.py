"""Loads a tree under its lock, and writes back what the rules changed."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, select, text

from sandboxd.rules.trees.thread import Message, Thread
from sandboxd.rules.trees.tree import Limits, Tree, TreeContext
from sandboxd.store import events, hub
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import commands
from sandboxd.store.tables.threads import LIVE, messages, threads, turns

_LOCK = select(threads.c.id).where(threads.c.id == bindparam("root")).with_for_update()
_LIVE = threads.select().where(threads.c.root_id == bindparam("root"), text(LIVE)).order_by(threads.c.created_at)
_SOME = threads.select().where(threads.c.id.in_(bindparam("ids", expanding=True)))
_OPEN = messages.select().where(
    messages.c.root_id == bindparam("root"),
    text("state IN ('waiting', 'kept', 'opening', 'steering', 'sent')"),
)
_UPDATE_THREAD = threads.update().where(threads.c.id == bindparam("_id"))
_THE_MESSAGE = (messages.c.thread_id == bindparam("_thread"), messages.c.seq == bindparam("_seq"))
_UPDATE_MESSAGE = messages.update().where(*_THE_MESSAGE)
_DELETE_MESSAGE = messages.delete().where(*_THE_MESSAGE)
_INSERT_THREAD, _INSERT_MESSAGE = threads.insert(), messages.insert()
_INSERT_TURN, _INSERT_COMMAND = turns.insert(), commands.insert()
_LOG_ONLY = {"last_seq", "log_bytes", "updated_at"}


def lock(tx: Tx, root_id: str) -> None:
    """Lock a tree, by its root's row. SQLite has one writer, and needs no lock."""
    if tx.connection.dialect.name != "sqlite":
        tx.execute(_LOCK, {"root": root_id})


class StoredTree(Tree):
    """A tree that remembers how it was loaded. The rules replace a thread's lists and dicts, and never edit them."""

    def __init__(
        self, tx: Tx, root_id: str, limits: Limits, context: TreeContext, now: float, only: Collection[str] = ()
    ) -> None:
        """With `only`, just those threads are loaded: enough to append to their logs, and nothing else."""
        self.tx = tx
        self.root_id = root_id
        self._flushed = 0
        lock(tx, root_id)
        rows = tx.rows(_SOME, {"ids": list(only)}) if only else tx.rows(_LIVE, {"root": root_id})
        self._threads: dict[str, dict[str, object]] = {row["id"]: row for row in rows}
        self._messages: dict[tuple[str, int], str] = {}
        super().__init__((Thread(**row) for row in rows), (), limits, context, now)
        if not only and self.threads:
            self._load_messages(tx.execute(_OPEN, {"root": root_id}).mappings())
            for child in self.threads.values():
                if child.question is not None:  # Whatever closes it takes it out of its parent's inbox.
                    self.load_unread(child.parent_id, child.id)

    def load_unread(self, reader_id: str | None, sender_id: str | None = None, seqs: Collection[int] = ()) -> None:
        """Load some of an external thread's unread messages, by sender or by `seqs`.

        They can be many, so only those that a change is about are loaded.
        """
        reader = self.threads.get(reader_id or "")
        if reader and reader.unread:
            if sender_id:  # By its sender alone, so that the database does not go through the whole inbox.
                query = messages.select().where(messages.c.sender_id == sender_id)
            else:
                query = messages.select().where(messages.c.thread_id == reader.id, messages.c.seq.in_(seqs))
            self._load_messages(self.tx.execute(query).mappings())

    def _load_messages(self, rows: Any) -> None:
        for row in sorted(rows, key=lambda row: row["seq"]):
            if (row["thread_id"], row["seq"]) not in self._messages:
                self._messages[row["thread_id"], row["seq"]] = row["state"]
                self.inbox[row["thread_id"]].append(Message(**row))

    def flush_events(self) -> None:
        events.append(self.tx, self.events[self._flushed :])
        self._flushed = len(self.events)

    def save(self) -> None:
        self.flush_events()
        self._save_threads()
        self._save_messages()
        if self.turns:
            self.tx.execute(_INSERT_TURN, [vars(turn) for turn in self.turns])
        if self.commands:
            self.tx.execute(_INSERT_COMMAND, [vars(command) for command in self.commands])
            self.tx.publish(*(hub.sandbox(command.sandbox_id) for command in self.commands))

    def _save_threads(self) -> None:
        for thread in self.threads.values():
            before = self._threads.get(thread.id)
            if before == vars(thread):
                continue
            thread.updated_at = self.now
            changed = {name: value for name, value in vars(thread).items() if not before or before[name] != value}
            if before:
                self.tx.execute(_UPDATE_THREAD, {"_id": thread.id, **changed})
            else:
                self.tx.execute(_INSERT_THREAD, changed)
                if not thread.parent_id:
                    self.tx.publish(hub.ROOTS)
            if changed.keys() - _LOG_ONLY:
                self.tx.publish(hub.tree_of(self.root_id))
            if changed.get("wake_at"):
                self.tx.publish(hub.TIMERS)

    def _save_messages(self) -> None:
        gone = dict(self._messages)
        for message in (message for inbox in self.inbox.values() for message in inbox):
            state = gone.pop((message.thread_id, message.seq), None)
            if state is None:
                self.tx.execute(_INSERT_MESSAGE, vars(message))
            elif state != message.state:
                self.tx.execute(
                    _UPDATE_MESSAGE, {"_thread": message.thread_id, "_seq": message.seq, "state": message.state}
                )
        if gone:
            self.tx.execute(_DELETE_MESSAGE, [{"_thread": thread_id, "_seq": seq} for thread_id, seq in gone])
