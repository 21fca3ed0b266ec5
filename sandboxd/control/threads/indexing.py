"""Keeps the full-text index of threads up to date, away from the commits of their logs."""

import asyncio
from collections.abc import Collection

from sandboxd.rules import search_terms
from sandboxd.store import events, search, threads
from sandboxd.store.base import Store, Tx

_SECONDS = 10
_THREADS_AT_ONCE = 20
_EVENTS_BEFORE = 64
_ROUNDS_FOR_A_SEARCH = 25


async def keep_indexing(store: Store) -> None:
    while True:
        await asyncio.sleep(_SECONDS)
        while waiting := await store.read(search.some_unindexed, _THREADS_AT_ONCE):
            await _index(store, waiting)


async def catch_up(store: Store, among: threads.Among) -> None:
    """Index what a search of these threads would otherwise miss. It leaves a long backlog to `keep_indexing`."""
    for _ in range(_ROUNDS_FOR_A_SEARCH):
        behind = await store.read(threads.not_indexed, among, _THREADS_AT_ONCE)
        if not behind or (not await _index(store, behind) and len(behind) < _THREADS_AT_ONCE):
            return


async def _index(store: Store, thread_ids: Collection[str]) -> bool:
    """Index a page of each log. True if one of them had more."""
    read = await store.read(lambda tx: [_next_page(tx, thread_id) for thread_id in thread_ids])
    await store.write_unsynced(search.put, [document for document, _ in read])
    return any(more for _, more in read)


def _next_page(tx: Tx, thread_id: str) -> tuple[search.Document, bool]:
    old = search.document(tx, thread_id)
    lines = events.lines(tx, thread_id, old.seq, limit=5000)
    if not lines:  # Its log is being deleted, or another replica was faster.
        return search.Document(thread_id, search.wanted_seq(tx, thread_id) or old.seq, old.terms), False
    earlier = [line.event() for line in events.lines_before(tx, thread_id, old.seq + 1, _EVENTS_BEFORE)]
    terms = search_terms.extended(old.terms, earlier, [line.event() for line in lines])
    return search.Document(thread_id, lines[-1].seq, terms), lines[-1].seq < threads.progress(tx, thread_id)[0]
