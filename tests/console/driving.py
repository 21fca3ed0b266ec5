"""Chromium, and large threads written straight into a server's SQLite store. The benchmark uses these too."""

import shutil
import time
from contextlib import contextmanager
from dataclasses import replace

from playwright.sync_api import sync_playwright
from sqlalchemy import create_engine

from sandboxd.rules.ids import new_id
from sandboxd.rules.trees.thread import Event
from sandboxd.store import events, threads
from sandboxd.store.base import Tx
from sandboxd.store.tables.threads import threads as table
from tests.support.events import whole


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "the console is tested in Chromium; install it (Debian: apt-get install chromium)"
    with sync_playwright() as playwright:
        # No name resolves, so nothing but the server under test can be reached.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[rules, "--no-proxy-server"])


def link(api, view=""):
    """A URL that signs a browser in, at that view."""
    return api.url + api.post("/console/tickets")["path"].replace("#", f"{view}#")


@contextmanager
def _transaction(server):
    engine = create_engine(f"sqlite:///{server.data_dir / 'sandboxd.db'}", connect_args={"timeout": 60})
    with engine.begin() as connection:
        yield Tx(connection, {})
    engine.dispose()


def with_log(server, title, log, **fields):
    """The id of a new root whose log goes on with these events, each a dict with its `type`."""
    root = server.spawn(provider="external", title=title)
    now, first = time.time(), root["last_seq"] + 1
    with _transaction(server) as tx:
        events.append(tx, [Event(root["id"], seq, now, 1, whole(**one)) for seq, one in enumerate(log, first)])
        tx.execute(table.update().where(table.c.id == root["id"]).values(last_seq=first + len(log) - 1, **fields))
    return root["id"]


def long_log(size):
    """An agent's work: answers in Markdown, tool calls and model calls. Step N says `Step N`."""
    log = []
    for step in range(size // 5):
        call = {"call_id": f"call-{step}", "name": "Bash"}
        log += [
            {"type": "output", "stream": "assistant", "text": f"**Step {step}**: the `retry` test fails, because:\n\n"},
            {"type": "output", "stream": "assistant", "text": "- the clock is read twice\n- the lease ends early"},
            {"type": "model.call", "model": "scripted", "cost_usd": 0.002, "duration": 1},
            {"type": "tool.started", **call, "input": {"command": f"pytest -q tests/test_{step}.py"}},
            {"type": "tool.finished", **call, "output": "3 passed\n" * 20, "is_error": False, "duration": 0.4},
        ]
    return log


def wide_tree(server, size):
    """The id of a new root with `size - 1` finished descendants, ten to a lead."""
    root_id = server.spawn(provider="external", title="A wide tree")["id"]
    with _transaction(server) as tx:
        root = lead = threads.get(tx, root_id)
        for number in range(1, size):
            parent = root if number % 10 == 1 else lead
            place = {"parent_id": parent.id, "depth": parent.depth + 1, "created_at": root.created_at + number / 1000}
            state = {"provider": "shell", "status": "completed", "done": True, "last_seq": 0}
            thread = replace(root, id=new_id("th"), title=f"Part {number}", **place, **state)
            tx.execute(table.insert(), vars(thread))
            lead = thread if parent is root else lead
    return root_id
