"""The chart on the disposable test cluster, which needs `scripts/setup cluster` first."""

import time
from functools import partial

from benchmarks.figures import Row
from benchmarks.rig import DEFAULTS, NOTHING_AHEAD, spares_ready
from benchmarks.timing import interleave, timed, until
from tests.cluster.release import release
from tests.support import cluster


def _start(chart, spares):
    until(lambda: spares_ready(chart, spares), 0.5)
    began = time.perf_counter()
    sandbox = chart.post("/sandboxes")
    assert chart.exec(sandbox, "echo ok")["stdout"] == "ok\n"
    seconds = time.perf_counter() - began
    chart.delete(f"/sandboxes/{sandbox['id']}", force=True)
    return seconds


def kubernetes(rig):
    """A new sandbox to its first command on Kubernetes, with a spare and without, and a command's round trip."""
    rig.callback(cluster.pytest_sessionfinish)
    rounds = rig.rounds(8)
    with release(cluster.running(), 2 * rounds + 8) as chart:
        chart.values["network"] = "open"  # The test cluster enforces no network policy.
        for measure, settings in {"new sandbox to first command": DEFAULTS, "with no spare": NOTHING_AHEAD}.items():
            chart.values["config"]["sandbox"] = settings
            chart.install()
            chart.rolled_out()
            yield Row(measure, interleave(rounds, {"": partial(_start, chart, settings["spares"])})[""])
        command = partial(timed, chart.post, f"/sandboxes/{chart.post('/sandboxes')['id']}/exec", argv=["true"])
        yield Row("command round trip", interleave(rig.rounds(200), {"": command}, None)[""])
