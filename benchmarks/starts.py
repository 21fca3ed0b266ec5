"""From asking for a sandbox to its first answer."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.figures import NO_SLOWER, Row, faster, within
from benchmarks.peers.servers import OPENHANDS, SANDBOX_AGENT, SWE_REX, Running
from benchmarks.timing import interleave


def echo(api, sandbox_id):
    assert api.post(f"/sandboxes/{sandbox_id}/exec", argv=["echo", "ok"])["stdout"] == "ok\n"


def _open(api):
    sandbox_id = api.post("/sandboxes")["id"]
    echo(api, sandbox_id)
    return sandbox_id


def _ours(server):
    began = time.perf_counter()
    sandbox_id = _open(server.api)
    seconds = time.perf_counter() - began
    server.discard(sandbox_id)
    server.await_spares()
    return seconds


def _theirs(rig, peer):
    began = time.perf_counter()
    running = Running(rig, peer)
    seconds = time.perf_counter() - began
    running.close()
    return seconds


def start(rig):
    """A new sandbox to its first command, with a spare and without."""
    peers = {peer.name: partial(_theirs, rig, peer) for peer in (SANDBOX_AGENT, SWE_REX)}
    ours = {"spare": partial(_ours, rig.server), "cold": partial(_ours, rig.cold_server)}
    taken = interleave(rig.rounds(8), ours | peers)
    taken |= interleave(rig.rounds(2), {OPENHANDS.name: partial(_theirs, rig, OPENHANDS)})
    fastest = min((*peers, OPENHANDS.name), key=lambda name: statistics.median(taken[name]))
    yield Row("new sandbox to first command", taken["spare"], fastest, taken[fastest], faster(10))
    for name, goal in ((fastest, within(1.2)), (SWE_REX.name, faster(2)), (OPENHANDS.name, faster(2))):
        yield Row("the same with no spare", taken["cold"], name, taken[name], goal)


def burst(rig):
    """Twenty sandboxes asked for at once."""
    server, _ = rig.server, rig.peers_image  # Neither is made inside a sample.

    def all_at_once(begin, end):
        with ThreadPoolExecutor(20) as pool:
            began = time.perf_counter()
            started = list(pool.map(lambda _: begin(), range(20)))
            seconds = time.perf_counter() - began
            list(pool.map(end, started))
        server.await_spares()
        return seconds

    sides = {
        "ours": partial(all_at_once, lambda: _open(server.connect()), server.discard),
        # Twenty tight polls would take the processor from the starts that they wait for.
        "theirs": partial(all_at_once, partial(Running, rig, SANDBOX_AGENT, poll=0.05), Running.close),
    }
    server.await_spares()
    taken = interleave(rig.rounds(3), sides, warm_up=False)
    yield Row("20 sandboxes at once", taken["ours"], SANDBOX_AGENT.name, taken["theirs"], NO_SLOWER)
