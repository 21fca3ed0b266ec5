"""One server that holds 100 sandboxes, 1,000 live shell threads and 500 stream readers."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import psutil

from benchmarks.figures import MIB, Row, under, within
from benchmarks.overheads import round_trip
from benchmarks.timing import interleave, resident, rest, until

_SANDBOXES, _THREADS, _READERS = 100, 1000, 500
_IDLE_SECONDS = 30  # One whole period of the server's slowest timer.


def crowd(rig):
    """100 sandboxes, 1,000 live shell threads and 500 stream readers on one server."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with rig.serve() as server, rig.server.sandbox() as alone, ExitStack() as held, ThreadPoolExecutor(4) as pool:
        sandboxes = list(pool.map(lambda _: server.post("/sandboxes")["id"], range(_SANDBOXES)))
        places = sandboxes * (_THREADS // _SANDBOXES)
        threads = list(pool.map(lambda place: server.spawn("echo up; exec sleep 900", sandbox_id=place), places))
        for thread in threads:
            until(lambda thread=thread: server.api.get(f"/threads/{thread['id']}/output")["text"])
        for thread in threads[:_READERS]:
            held.enter_context(closing(server.connect())).open("GET", f"/threads/{thread['id']}/events").read1()
        server.await_spares()
        rest(10)

        process = psutil.Process(server.process.pid)
        process.cpu_percent()
        time.sleep(_IDLE_SECONDS)
        yield under("crowded server's idle processor use", process.cpu_percent(), 2, "% of a core")
        sides = {
            "full": partial(round_trip, server.api, sandboxes[0]),
            "empty": partial(round_trip, rig.server.api, alone),
        }
        taken = interleave(rig.rounds(200), sides, None)
        yield Row("crowded server's command round trip", taken["full"], "an empty one", taken["empty"], within(2))
        yield under("crowded server's memory", resident(process), 400 * MIB, "MiB")
        assert all(server.thread(thread)["status"] == "running" for thread in threads[::10])
        server.kill()
        list(pool.map(rig.remove, [container.id for container in server.containers()]))
