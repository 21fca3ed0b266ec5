"""What a running sandbox adds to commands, logs and model calls."""

import json
import shlex
import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.figures import NO_SLOWER, Row, faster, within
from benchmarks.peers.servers import SANDBOX_AGENT, SWE_REX, Running
from benchmarks.timing import interleave, rest, timed

_LINES = 1_000_000
_PRINT = f"seq {10**53} {10**53 + _LINES - 1}"  # 55 bytes a line
_PROBE = Path(__file__).with_name("probe.py").read_text()


def round_trip(api, sandbox_id):
    return timed(api.post, f"/sandboxes/{sandbox_id}/exec", argv=["true"])


def _docker_exec(rig, rounds):
    with rig.container("sleep", "3600") as container:
        return interleave(rig.rounds(rounds), {"": partial(timed, rig.docker, "exec", container, "true")}, None)[""]


def probe(*args):
    return ["python3", "-c", _PROBE, *map(str, args)]


def command(rig):
    """A command's round trip."""
    with ExitStack() as stack:
        sides = {"ours": partial(round_trip, rig.server.api, stack.enter_context(rig.server.sandbox()))}
        container = stack.enter_context(rig.container("sleep", "3600"))
        sides["docker exec"] = partial(timed, rig.docker, "exec", container, "true")
        for peer in (SANDBOX_AGENT, SWE_REX):
            sides[peer.name] = partial(timed, stack.enter_context(closing(Running(rig, peer))).echo)
        rig.server.await_spares()
        taken = {name: [] for name in sides}
        for _ in range(rig.rounds(4)):
            for name, sample in sides.items():
                rest()
                taken[name] += interleave(8 if name == "docker exec" else 50, {name: sample}, None)[name]
    ours = taken.pop("ours")
    for name, theirs in taken.items():
        yield Row("command round trip", ours, name, theirs, faster(10) if name == "docker exec" else None)


def drain(stream):
    """The number of bytes up to its end."""
    return sum(map(len, iter(partial(stream.read1, 2**20), b"")))


def logs(rig):
    """A million log lines, committed and streamed to a client."""
    server = rig.server

    def ours(sandbox_id):
        began = time.perf_counter()
        thread = server.api.post("/threads", provider="shell", sandbox_id=sandbox_id, prompt=_PRINT)
        assert drain(server.api.open("GET", f"/threads/{thread['id']}/events?until=done")) > 55 * _LINES
        return time.perf_counter() - began

    def theirs():
        # `local` is the faster of the drivers that `docker logs` reads. The container's start is left out.
        options = ("--network=none", "--log-driver=local", "--log-opt=max-size=1g")
        with rig.container(*_PRINT.split(), options=options) as container:
            began = time.perf_counter()
            with subprocess.Popen(["docker", "logs", "--follow", container], stdout=subprocess.PIPE) as follower:
                # An engine may end the stream early when the container exits, which only shortens its time.
                assert drain(follower.stdout)
            return time.perf_counter() - began

    with server.sandbox() as sandbox_id:
        server.await_spares()
        taken = interleave(rig.rounds(3), {"ours": partial(ours, sandbox_id), "theirs": theirs}, warm_up=False)
    yield Row("a million log lines", taken["ours"], "docker logs -f", taken["theirs"], faster(3))


def gateway(rig):
    """A model call's first byte, through the gateway."""
    server, through, direct = rig.server, [], []
    allowance = statistics.median(_docker_exec(rig, 20)) / 10
    with server.sandbox() as sandbox_id, rig.container("sleep", "3600", options=("--network=host",)) as container:
        server.await_spares()
        url = server.exec(sandbox_id, 'printf %s "$SANDBOXD_GATEWAY_URL"')["stdout"] + "/models/anthropic"
        for _ in range(rig.rounds(3)):
            rest()
            through += json.loads(server.shell(shlex.join(probe("first_byte", 40, url)), sandbox_id))
            rest()
            direct += json.loads(rig.docker("exec", container, *probe("first_byte", 40, rig.model.url)))
    beside = "a direct call and a tenth of a docker exec"
    yield Row("first byte through the gateway", through, beside, [each + allowance for each in direct], NO_SLOWER)


def cli(rig):
    """`sandboxd thread list`, typed inside a sandbox by a thread with five children."""
    server = rig.server
    with server.sandbox() as sandbox_id:
        lead = server.spawn("true", sandbox_id=sandbox_id)
        for _ in range(5):
            server.spawn("true", parent_id=lead["id"])
        server.wait(lead)
        server.await_spares()
        rest()
        server.tell(lead, shlex.join(probe("commands", rig.rounds(30))))
        ours, python = json.loads(server.output(server.wait(lead))["text"])
    yield Row("thread list inside a sandbox", ours, "python -c pass", python, within(4))
