"""What the gateway adds to a call of an MCP server's tool."""

import json
import shlex
import statistics

from benchmarks.figures import Row, under
from benchmarks.overheads import probe
from benchmarks.rig import NOTHING_AHEAD
from benchmarks.timing import rest
from tests.support.everything import KEY, KEY_ENV, Everything


def mcp_call(rig):
    """A call of the reference MCP server's `echo`, through the gateway."""
    through, direct = [], []
    with (
        Everything() as everything,
        rig.serve(NOTHING_AHEAD, config={"mcp": {"every": everything.config}}, env=KEY_ENV) as server,
        rig.container("sleep", "3600", options=("--network=host",)) as container,
    ):
        project = server.post("/projects", repo=rig.origin.repository("mcp", 3), mcp=["every"])["id"]
        with server.sandbox(project) as sandbox_id:
            url = server.exec(sandbox_id, 'printf %s "$SANDBOXD_GATEWAY_URL"')["stdout"] + "/mcp/every"
            for _ in range(rig.rounds(3)):
                rest()
                through += json.loads(server.shell(shlex.join(probe("mcp_call", 100, url)), sandbox_id))
                rest()
                direct += json.loads(rig.docker("exec", container, *probe("mcp_call", 100, everything.url, KEY)))
    yield Row("an MCP call through the gateway", through, "a direct call", direct)
    yield under("what the gateway adds to it", statistics.median(through) - statistics.median(direct), 0.005, "ms")
