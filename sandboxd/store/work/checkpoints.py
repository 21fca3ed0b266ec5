"""Queries on checkpoints, and on the pieces that hold their files and conversations."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, bindparam, func, select

from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import hub
from sandboxd.store.base import Tx
from sandboxd.store.tables.checkpoints import checkpoint_pieces as pieces
from sandboxd.store.tables.checkpoints import checkpoints
from sandboxd.store.tables.sandboxes import sandboxes
from sandboxd.store.work import blobs

AFTER_REWIND, BEFORE_REWIND = -1, -2
"""The turn numbers under which the two sides of a thread's last rewind are kept."""
_ONE = checkpoints.select().where(
    checkpoints.c.thread_id == bindparam("thread"), checkpoints.c.turn == bindparam("turn")
)
_INSERT = checkpoints.insert()
_IDS_AT_ONCE = 500


@dataclass(frozen=True)
class Checkpoint:
    """A thread at the end of a turn. It names pieces of its sandbox, which may still be on their way, or be gone."""

    thread_id: str
    turn: int
    sandbox_id: str
    at: float
    provider: str
    start: str | None
    """The files as the turn found them."""
    files: str | None
    conversation: str | None
    beside: list[str] = field(default_factory=list)
    """The threads that worked in the folder during the turn."""


@dataclass(frozen=True)
class StoredPiece:
    """What one state of the files, or of a conversation, adds to its `parent`."""

    sandbox_id: str
    id: str
    parent: str
    thread_id: str
    """Whose conversation it is. Empty for files."""
    blob_id: str
    content: str = ""
    """The same for two states whose files and commits are the same."""
    superseded: bool = False
    """The sandbox's saved work is at least as new."""


def topic(sandbox_id: str) -> str:
    """Is published when a piece arrives, or a rewind ends."""
    return f"checkpoints-{hub.sandbox(sandbox_id)}"


def find(tx: Tx, thread_id: str, turn: int) -> Checkpoint | None:
    row = tx.execute(_ONE, {"thread": thread_id, "turn": turn}).mappings().first()
    return Checkpoint(**row) if row else None


def put(tx: Tx, checkpoint: Checkpoint, *, replacing: bool = True) -> None:
    if replacing:
        tx.execute(checkpoints.delete().filter_by(thread_id=checkpoint.thread_id, turn=checkpoint.turn))
    tx.execute(_INSERT, vars(checkpoint))


def latest(tx: Tx, thread_id: str, up_to: int | None = None) -> Checkpoint | None:
    """Where the thread stands now, or else its last checkpoint of a turn up to that one."""
    which = checkpoints.c.turn >= AFTER_REWIND if up_to is None else checkpoints.c.turn.between(0, up_to)
    query = checkpoints.select().where(checkpoints.c.thread_id == thread_id, which)
    row = tx.execute(query.order_by(checkpoints.c.at.desc(), checkpoints.c.turn.desc()).limit(1)).mappings().first()
    return Checkpoint(**row) if row else None


def since(tx: Tx, sandbox_id: str, at: float) -> list[Checkpoint]:
    query = checkpoints.select().where(checkpoints.c.sandbox_id == sandbox_id, checkpoints.c.at > at)
    return [Checkpoint(**row) for row in tx.execute(query.order_by(checkpoints.c.at)).mappings()]


def piece(tx: Tx, sandbox_id: str, id: str) -> StoredPiece | None:
    row = tx.execute(pieces.select().filter_by(sandbox_id=sandbox_id, id=id)).mappings().first()
    return StoredPiece(**row) if row else None


def pieces_of(tx: Tx, sandbox_id: str, thread_id: str = "") -> dict[str, StoredPiece]:
    """The pieces of a sandbox's files, or of one thread's conversation, by id and oldest first."""
    query = pieces.select().filter_by(sandbox_id=sandbox_id, thread_id=thread_id).order_by(pieces.c.id)
    return {row["id"]: StoredPiece(**row) for row in tx.execute(query).mappings()}


def chain(tx: Tx, sandbox_id: str, id: str, thread_id: str = "") -> list[StoredPiece]:
    """The pieces that add up to one state, oldest first. Empty if one is missing."""
    known, found = pieces_of(tx, sandbox_id, thread_id), []
    while id:
        if id not in known:
            return []
        found.append(known.pop(id))
        id = found[-1].parent
    return found[::-1]


def add_piece(tx: Tx, new: StoredPiece, user: str | None) -> None:
    if tx.execute(tx.upsert(pieces).values(vars(new)).on_conflict_do_nothing().returning(pieces.c.id)).first():
        blobs.keep(tx, new.blob_id, user)
    else:
        blobs.remove(tx, new.blob_id)
    tx.publish(topic(new.sandbox_id))


def can_rebuild(tx: Tx, sandbox: Sandbox) -> bool:
    """Whether checkpoints hold a newer state than the saved work. A sandbox that began empty needs no files."""
    query = select(pieces.c.id).where(pieces.c.sandbox_id == sandbox.id, ~pieces.c.superseded)
    if sandbox.saved or sandbox.source:
        query = query.where(pieces.c.thread_id == "")
    return tx.execute(query.limit(1)).first() is not None


def supersede(tx: Tx, sandbox_id: str) -> None:
    tx.execute(pieces.update().where(pieces.c.sandbox_id == sandbox_id, ~pieces.c.superseded).values(superseded=True))


def with_spare_pieces(tx: Tx, user: str) -> list[str]:
    """The user's sandboxes that hold files of earlier turns, the longest unchanged first."""
    both = pieces.join(sandboxes, sandboxes.c.id == pieces.c.sandbox_id)
    query = select(pieces.c.sandbox_id).select_from(both).where(sandboxes.c.user == user, pieces.c.thread_id == "")
    query = query.group_by(pieces.c.sandbox_id).having(func.count() > 1)
    return list(tx.execute(query.order_by(func.max(pieces.c.id))).scalars())


def remove_pieces(tx: Tx, sandbox_id: str, ids: Collection[str] | None = None) -> None:
    """Remove these of a sandbox's pieces, or all of them."""
    if ids is None:
        _remove(tx, pieces.c.sandbox_id == sandbox_id)
    listed = list(ids or ())
    for first in range(0, len(listed), _IDS_AT_ONCE):
        _remove(tx, pieces.c.sandbox_id == sandbox_id, pieces.c.id.in_(listed[first : first + _IDS_AT_ONCE]))


def remove_thread(tx: Tx, thread_id: str) -> None:
    """Remove a thread's checkpoints and its conversation. The files are its sandbox's."""
    gone = checkpoints.delete().where(checkpoints.c.thread_id == thread_id).returning(checkpoints.c.sandbox_id)
    for sandbox_id in set(tx.execute(gone).scalars()):
        _remove(tx, pieces.c.sandbox_id == sandbox_id, pieces.c.thread_id == thread_id)


def _remove(tx: Tx, *which: ColumnElement[bool]) -> None:
    for blob_id in tx.execute(pieces.delete().where(*which).returning(pieces.c.blob_id)).scalars().all():
        blobs.remove(tx, blob_id)
