"""Searching the transcripts of many threads."""

import random
import sqlite3
from contextlib import closing
from functools import partial

from benchmarks.figures import Row, within
from benchmarks.history import multiply, seed_store
from benchmarks.rig import NOTHING_AHEAD
from benchmarks.timing import interleave, timed

_SMALL, _LARGE, _WORDS_EACH = 1000, 100_000, 100
_QUERIES = {"a word that 10 threads have": "needle", "a word that all have": "w1", "both words": "needle w1"}


def _indexed(seed, threads, data_dir):
    """A store whose threads each have about a hundred words, some far more common than others."""
    multiply(seed, threads, data_dir, events_each=0)
    rng = random.Random(1)

    def terms(number):
        words = {"w1", *(f"w{int(50_000 ** rng.random())}" for _ in range(_WORDS_EACH))}
        return f" {' '.join(words)}{' needle' * (number % (threads // 10) == 0)} "

    with closing(sqlite3.connect(data_dir / "sandboxd.db")) as store:
        store.executescript("PRAGMA synchronous=OFF; DELETE FROM unindexed; DELETE FROM search_documents")
        rows = store.execute("SELECT id, last_seq FROM threads ORDER BY created_at").fetchall()
        documents = ((*row, terms(number)) for number, row in enumerate(rows))
        store.executemany("INSERT INTO search_documents (thread_id, seq, terms) VALUES (?, ?, ?)", documents)
        store.commit()


def search(rig):
    """A search of 100,000 threads, beside one of 1,000."""
    seed = seed_store(rig)
    with (
        rig.serve(NOTHING_AHEAD, partial(_indexed, seed, _SMALL)) as small,
        rig.serve(NOTHING_AHEAD, partial(_indexed, seed, _LARGE)) as large,
    ):

        def rest(server, words):
            assert len(server.api.get(f"/threads?search={words.replace(' ', '+')}")["items"]) in (10, 100)

        def cli(server, words):
            assert server.cli("thread", "list", "--search", words).returncode == 0

        ways = [(f"search for {name}", rest, words) for name, words in _QUERIES.items()]
        for name, ask, words in [*ways, ("`thread list --search`", cli, "needle")]:
            sides = {"large": partial(timed, ask, large, words), "small": partial(timed, ask, small, words)}
            taken = interleave(rig.rounds(15), sides, None)
            yield Row(f"{name}, of 100,000 threads", taken["large"], "1,000 threads", taken["small"], within(2))
