"""Floods of output and of requests leave the server as it was. FAULTS_FULL=1 runs them at their full size."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.server import eventually

FULL = bool(os.environ.get("FAULTS_FULL"))
MIB = 2**20
POOLED = 24
"""Pools fill on demand: 16 workers with a connection to the engine each, and 4 readers with two files each."""


def test_a_flood_and_a_reader_that_never_reads_take_no_memory_and_hold_up_nobody(start_server):
    server = start_server({} if FULL else {"limits": {"log": "64MiB"}})
    process = psutil.Process(server.process.pid)
    flood = server.run("yes | head -c 8000000")
    before = peak = process.memory_info().rss
    path = f"/threads/{flood['id']}"

    def latest():
        nonlocal peak
        peak = max(peak, process.memory_info().rss)
        return server.get(f"{path}/log", before=2**60, limit=1)["items"][-1]["type"]

    with socket.create_connection(("127.0.0.1", server.port)) as deaf:
        deaf.sendall(f"GET /v1{path}/events HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n".encode())
        deaf.sendall(f"Authorization: Bearer {server.token}\r\n\r\n".encode())
        server.tell(flood, "yes")
        end = time.monotonic() + (60 if FULL else 0)
        assert server.run("echo sibling", sandbox_id=flood["sandbox_id"])["text"] == "sibling\n"
        eventually(lambda: latest() == "log.cut" and time.monotonic() > end, 180, "the log's mark")
        assert server.thread(flood)["status"] == "running"
        assert server.post(f"{path}/emergency-stop")["failed"] == []
        assert deaf.recv(12) == b"HTTP/1.1 200"
    with server.http.stream("GET", f"{path}/output") as output:
        tail = b""
        for chunk in output.iter_bytes(MIB):
            tail, peak = tail[-200:] + chunk, max(peak, process.memory_info().rss)
    assert output.num_bytes_downloaded > 64 * MIB and tail.endswith(b'later output is dropped]\\n"}')
    print(f"the server grew by {(peak - before) / MIB:.0f} MiB")
    assert peak - before < 50 * MIB


def test_racing_requests_get_different_sandboxes_and_leave_nothing_behind(start_server):
    server = start_server({"sandbox": {"spares": 2}})
    process = psutil.Process(server.process.pid)

    def spares():
        ready = [s["id"] for s in server.get("/sandboxes", spares=True)["items"] if s["state"] == "ready"]
        return set(ready) if len(ready) == 2 else None

    def held():
        return process.num_fds(), process.num_threads()

    def ask(method, path, **options):
        return server.call(method, path, headers={"Connection": "close"}, timeout=600, **options)["id"]

    eventually(spares, what="two spares")
    before, seen = held(), set()
    for _ in range(4 if FULL else 1):
        ready = eventually(spares, what="two spares")
        with ThreadPoolExecutor(50) as pool:
            made = set(pool.map(lambda _: ask("POST", "/sandboxes", json={}), range(50)))
            assert len(made) == 50 and ready <= made and not made & seen
            seen |= made
            list(pool.map(lambda id: ask("DELETE", f"/sandboxes/{id}?force=true"), made))
    eventually(spares, what="two spares")
    print(f"descriptors and threads: {before} before, {held()} after {len(seen)} sandboxes")
    eventually(lambda: all(now <= was + POOLED for now, was in zip(held(), before, strict=True)), what="the return")
    assert server.terminate() == 0
    assert not server.containers() and not server.volumes()
