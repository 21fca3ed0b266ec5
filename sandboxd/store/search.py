"""Queries on the full-text index of threads. `rules/search_terms.py` says what a term is."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, select, text

from sandboxd.store.base import Tx
from sandboxd.store.tables.search import INDEX, search_documents, unindexed
from sandboxd.store.tables.threads import threads

_FEW = 1000
_MARK = text("INSERT INTO unindexed VALUES (:thread_id, :seq) ON CONFLICT (thread_id) DO UPDATE SET seq = excluded.seq")
_MATCHING = {
    "sqlite": text(
        f"SELECT thread_id FROM {INDEX} JOIN search_documents ON id = {INDEX}.rowid "
        f"WHERE {INDEX} MATCH :query LIMIT {_FEW}"
    ),
    "postgresql": text(
        "SELECT thread_id FROM search_documents "
        f"WHERE array_to_tsvector(string_to_array(btrim(terms), ' ')) @@ CAST(:query AS tsquery) LIMIT {_FEW}"
    ),
}


@dataclass(frozen=True)
class Document:
    thread_id: str
    seq: int = 0
    terms: str = ""


def holding(tx: Tx, terms: Collection[str]) -> ColumnElement[bool]:
    """The condition for a thread that has all of these terms.

    The index names the threads if they are few. If they are many, a listing soon fills its page by looking at each.
    """
    dialect = tx.connection.dialect.name
    query = " ".join(f'"{term}"' for term in terms) if dialect == "sqlite" else " & ".join(f"'{t}'" for t in terms)
    found = tx.execute(_MATCHING[dialect], {"query": query}).scalars().all()
    if len(found) < _FEW:
        return threads.c.id.in_(found)
    has_each = (search_documents.c.terms.contains(f" {term} ") for term in terms)
    return exists().where(search_documents.c.thread_id == threads.c.id, *has_each)


def document(tx: Tx, thread_id: str, *, lock: bool = False) -> Document:
    query = search_documents.select().where(search_documents.c.thread_id == thread_id)
    row = tx.execute(query.with_for_update() if lock else query).first()
    return Document(thread_id, row.seq, row.terms) if row else Document(thread_id)


def put(tx: Tx, new: Collection[Document]) -> None:
    """Store documents, except those that another replica has taken further, or whose thread has gone."""
    ids = [each.thread_id for each in new]
    present = set(tx.execute(select(threads.c.id).where(threads.c.id.in_(ids))).scalars())
    for each in sorted(new, key=lambda each: each.thread_id):
        if each.thread_id in present:
            insert = tx.upsert(search_documents).values(vars(each))
            further = {"seq": each.seq, "terms": _joined(each.terms, document(tx, each.thread_id, lock=True).terms)}
            behind = search_documents.c.seq < each.seq
            tx.execute(insert.on_conflict_do_update(index_elements=["thread_id"], set_=further, where=behind))
        # A locked row is being marked again, and waiting for it could deadlock with that thread's tree.
        read = select(unindexed.c.thread_id).where(unindexed.c.thread_id == each.thread_id, unindexed.c.seq <= each.seq)
        tx.execute(unindexed.delete().where(unindexed.c.thread_id.in_(read.with_for_update(skip_locked=True))))


def _joined(terms: str, more: str) -> str:
    """Terms only ever grow, and the changed files are added beside the reading of the log."""
    return f" {' '.join(dict.fromkeys([*terms.split(), *more.split()]))} "


def set_terms(tx: Tx, thread_id: str, terms: str) -> None:
    """Replace the terms of a locked document, and leave alone how far its log has been read."""
    insert = tx.upsert(search_documents).values(vars(Document(thread_id, 0, terms)))
    tx.execute(insert.on_conflict_do_update(index_elements=["thread_id"], set_={"terms": terms}))


def mark_unindexed(tx: Tx, seqs: dict[str, int]) -> None:
    """Note that these threads' logs are to be read up to these events."""
    tx.execute(_MARK, [{"thread_id": thread_id, "seq": seq} for thread_id, seq in sorted(seqs.items())])


def some_unindexed(tx: Tx, limit: int) -> list[str]:
    return list(tx.execute(select(unindexed.c.thread_id).limit(limit)).scalars())


def behind(tx: Tx, among: Collection[ColumnElement[bool]], limit: int) -> list[str]:
    """Threads whose logs have grown since they were indexed: running ones, and those that wait for the indexer."""
    current = exists().where(search_documents.c.thread_id == threads.c.id, search_documents.c.seq >= threads.c.last_seq)
    running = select(threads.c.id).where(threads.c.status.in_(("queued", "running")))
    either = running.union_all(select(unindexed.c.thread_id).limit(_FEW).subquery().select())
    return list(
        tx.execute(select(threads.c.id).where(threads.c.id.in_(either), ~current, *among).limit(limit)).scalars()
    )


def forget(tx: Tx, thread_id: str) -> None:
    for table in (search_documents, unindexed):
        tx.execute(table.delete().where(table.c.thread_id == thread_id))


def wanted_seq(tx: Tx, thread_id: str) -> int | None:
    return tx.execute(select(unindexed.c.seq).where(unindexed.c.thread_id == thread_id)).scalar()
