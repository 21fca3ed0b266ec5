"""The endpoints and commands that read the store, and a thread's life, on a small store and on a large one."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager
from functools import partial

from benchmarks.figures import Goal, Row
from benchmarks.rig import NOTHING_AHEAD
from benchmarks.timing import interleave, rest, timed
from sandboxd.scripted import Say, script

_SMALL, _LARGE, _EVENTS_EACH = 400, 100_000, 100
_FLAT = Goal("within 1.5x", 1.5)
_SEED_THREADS = 20
# Each copy of the seed has its number in every id, and is two days older than the one before.
_ID = "substr({0}, 1, 3) || printf('%05x', n) || substr({0}, 9)"
_IDS = ("id", "root_id", "parent_id", "sandbox_id", "thread_id")

_READS = """
/threads /threads?roots=true&limit=20 /threads?archived=true /threads?status=running /threads?status=failed
/threads?parent_id={root} /threads?root_id={root} /threads?project=history /threads?run={run} /threads/{prefix}
/threads/{root} /threads/{root}/tree /threads/{root}/trace /threads/{root}/inbox /threads/{child}/output
/threads/{child}/turns /threads/{child}/log /threads/{child}/events?follow=false /threads/{child}/wait
/threads/{child}/diff /sandboxes /sandboxes/{sandbox} /projects /projects/history /agents /settings /providers
/providers/claude/models /top /usage /usage?by=model /usage?by=user /usage?by=project /info /me /../metrics /../readyz
/threads/{child}/patch /threads/{child}/work /projects/history/refs /projects/history/secrets /projects/history/members
/audit?limit=20 /audit?target={child} /audit?action=never /users /tokens /quotas
"""
_COMMANDS = """
thread list, thread show {root}, thread tree {root}, thread logs {child}, thread output {child}, thread wait {child},
thread trace {root}, thread diff {child}, sandbox list, project list, provider list, subagents agents, pool show, top,
usage, audit, user list, token list, quota list
"""


def seed_store(rig):
    """A store with two real trees of ten threads, one of them archived, whose sandboxes are gone."""
    with rig.serve(NOTHING_AHEAD) as server:
        for archived in (False, True):
            lead = server.wait(server.spawn(script(Say("done")), "claude"))
            for _ in range(_SEED_THREADS // 2 - 1):
                server.spawn("echo done", parent_id=lead["id"])
            server.wait(lead)
            server.discard(lead["sandbox_id"])
            if archived:
                server.archive(lead)
        server.terminate()
    return server.data_dir / "sandboxd.db"


def multiply(seed, threads, data_dir, events_each=_EVENTS_EACH):
    """Write a store that holds the seed many times over, with each thread's log filled up with output."""
    data_dir.mkdir()
    with closing(sqlite3.connect(data_dir / "sandboxd.db")) as store, closing(sqlite3.connect(seed)) as source:
        source.backup(store)
        store.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        count = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {}) SELECT n FROM c"
        store.execute(
            "INSERT INTO events (thread_id, seq, type, turn, line) SELECT id, n, 'output', turn, json_object('seq', n,"
            " 'type', 'output', 'at', '2026-01-01T00:00:00Z', 'turn', turn, 'stream', 'stdout', 'text', 'another line')"
            f" FROM threads, ({count.format(events_each)}) WHERE n > last_seq"
        )
        store.execute("UPDATE threads SET last_seq = max(last_seq, ?)", [events_each])
        for table in ("threads", "turns", "events", "sandboxes", "daily_spend", "audit"):
            columns = [column[1] for column in store.execute(f"PRAGMA table_info({table})")]
            store.execute(f"CREATE TEMP TABLE seed_{table} AS SELECT * FROM {table} ORDER BY 1, 2")
            copies = f"({count.format(threads // _SEED_THREADS - 1)}) CROSS JOIN seed_{table}"
            store.execute(f"INSERT INTO {table} SELECT {', '.join(map(_copied, columns))} FROM {copies}")
        # A store that grew to this size has measured its logs along the way, and does not do it all at once.
        store.execute("REPLACE INTO log_sizes (thread_id, user, seq, bytes) SELECT id, user, last_seq, 0 FROM threads")
        # Two servers of one installation would remove each other's containers.
        store.execute("DELETE FROM settings WHERE key = 'installation'")
        store.commit()


def _copied(column):
    if column in _IDS:
        return _ID.format(column)
    if column == "day":
        return "date(day, printf('-%d days', 2 * n))"
    return f"{column} - n * 2 * 86400" if column in ("created_at", "updated_at", "changed_at") else f'"{column}"'


@contextmanager
def _running(rig, seed, threads, repository):
    """A server on such a store, with one live tree, and the ways to time it."""
    with rig.serve(NOTHING_AHEAD, partial(multiply, seed, threads)) as server:
        server.post("/projects", name="history", repo=repository)
        root = server.spawn(provider="external", project="history")
        child = server.run("echo done", parent_id=root["id"])
        names = {"root": root["id"], "run": root["run"], "prefix": child["id"][:11], "child": child["id"]}
        names["sandbox"] = child["sandbox_id"]
        api = server.api

        def get(path):
            client = server.connect(prefix="") if path.startswith("/../") else api
            return timed(lambda: client.open("GET", path.removeprefix("/..").format(**names)).read())

        def command(line):
            def run():
                if (ran := server.cli(*line.format(**names).split())).returncode:
                    raise subprocess.CalledProcessError(ran.returncode, line, ran.stdout, ran.stderr)

            return timed(run)

        def life():
            thread = api.post("/threads", provider="shell", sandbox_id=names["sandbox"], prompt="true")["id"]
            api.get(f"/threads/{thread}/wait")
            api.post(f"/threads/{thread}/messages", text="sleep 60")
            api.post(f"/threads/{thread}/stop")
            api.post(f"/threads/{thread}/archive")

        yield {
            **{f"GET {path.removeprefix('/..')}": (partial(get, path), 15) for path in _READS.split()},
            "POST /sandboxes/{sandbox}/exec": (partial(timed, server.exec, names["sandbox"], "true"), 15),
            "spawn, wait, tell, stop and archive": (partial(timed, life), 8),
            **{f"sandboxd {line}": (partial(command, line), 5) for line in map(str.strip, _COMMANDS.split(","))},
        }


def history(rig):
    """Endpoints and commands with 100,000 threads and 10 million events in the store."""
    seed, repository = seed_store(rig), rig.origin.repository("history", 30)
    with _running(rig, seed, _SMALL, repository) as small, _running(rig, seed, _LARGE, repository) as large:
        rest(10)
        for name, (sample, rounds) in large.items():
            taken = interleave(rig.rounds(rounds), {"large": sample, "small": small[name][0]}, None)
            yield Row(name, taken["large"], f"{_SMALL} threads", taken["small"], _FLAT)
