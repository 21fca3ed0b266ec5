"""Checkpoints of a ten-file change in a repository of 30,000 files, and a diff that is asked for again."""

import sqlite3
import time
from contextlib import closing

from benchmarks.checkouts import _project
from benchmarks.figures import Goal, Row, within
from benchmarks.timing import interleave, timed

FILES = 30_000
_CHANGE = "for n in 0 1 2 3 4 5 6 7 8 9; do date +%N >> src/part0/file$n.py; done"
_STATUS = "began=$(date +%s%N); git status >/dev/null; echo $(( $(date +%s%N) - began ))"
_MODULES = "mkdir node_modules; cp -r src/part1?? node_modules; find node_modules -type f | xargs sed -i '1i # a copy'"


def _stored(server):
    (path,) = server.data_dir.glob("*.db")
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute("SELECT sum(size) FROM blobs").fetchone()[0]


def _settle(server, thread):
    """Wait until the thread's last checkpoint is on the server."""
    server.get(f"/threads/{thread['id']}/diff", turn=server.thread(thread)["turn"], stat=True)


def checkpoints(rig):
    """A checkpoint's capture and size, a fork, and an unchanged diff, with 30,000 files."""
    server, url = rig.server, rig.origin.repository("checkpoints", FILES)
    with _project(server, "checkpoints", url) as project:
        thread, sizes = server.run("git status", project=project["name"]), []
        _settle(server, thread)

        def capture():
            """From the end of the turn's command to the settling of the turn, which sends the notice."""
            before = _stored(server)
            server.tell(thread, f"{_CHANGE}; date +%s.%N")
            server.api.get(f"/threads/{thread['id']}/wait?timeout=100")
            seconds = time.time() - float(server.output(thread)["text"])
            _settle(server, thread)
            sizes.append(_stored(server) - before)
            return seconds

        def status():
            return int(server.exec(thread, _STATUS)["stdout"]) / 1e9

        taken = interleave(rig.rounds(5), {"capture": capture, "status": status})
        yield Row("a checkpoint of ten changed files", taken["capture"], "git status", taken["status"], within(2))
        changed = int(server.exec(thread, "cat src/part0/file?.py | wc -c")["stdout"])
        kib = [size / 1024 for size in sizes[1:]]
        yield Row("what it stores", kib, "those files", [changed / 1024], unit="KiB")

        def answer(path, **body):
            server.await_spares(project)
            began = time.perf_counter()
            new = server.api.post(path, prompt="true", **body)
            server.api.get(f"/threads/{new['id']}/wait?timeout=100")
            seconds = time.perf_counter() - began
            server.discard(new["sandbox_id"])
            return seconds

        sides = {
            "fork": lambda: answer(f"/threads/{thread['id']}/fork", turn=2),
            "spawn": lambda: answer("/threads", provider="shell", project=project["name"]),
        }
        taken = interleave(rig.rounds(3), sides, warm_up=False)
        yield Row("a fork's first command", taken["fork"], "a fresh spawn's", taken["spawn"], within(1.5))

        server.exec(thread, _MODULES)
        first, *again = (timed(server.get, f"/threads/{thread['id']}/diff") for _ in range(1 + rig.rounds(3)))
        yield Row("an unchanged diff again, 3,000 new files", again, "the first time", [first], Goal("a tenth", 0.1))
        server.discard(thread["sandbox_id"])
