"""The peers that run as a server inside a container."""

from dataclasses import dataclass, field

from benchmarks.timing import Http, until
from tests.support.docker import free_port


@dataclass(frozen=True)
class Peer:
    name: str
    command: str
    path: str
    echo: dict
    headers: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)


SANDBOX_AGENT = Peer(
    "sandbox-agent",
    "/opt/peers/sandbox-agent server -n --no-telemetry -H 0.0.0.0 -p 8000",
    "/v1/processes/run",
    {"command": "echo", "args": ["ok"]},
)
SWE_REX = Peer(
    "SWE-ReX",
    "/opt/peers/swe-rex/bin/swerex-remote --auth-token bench --port 8000",
    "/execute",
    {"command": ["echo", "ok"]},
    {"X-API-Key": "bench"},
)
OPENHANDS = Peer(
    "OpenHands",
    "/opt/peers/openhands/bin/python -m openhands.agent_server --host 0.0.0.0 --port 8000",
    "/api/bash/execute_bash_command",
    {"command": "echo ok"},
    {"X-Session-API-Key": "bench"},
    {
        "SESSION_API_KEY": "bench",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "OH_ENABLE_VSCODE": "0",
        "OH_PRELOAD_TOOLS": "0",
    },
)


class Running:
    """A peer's container, started through the engine's API. The constructor returns once a command has answered."""

    def __init__(self, rig, peer, poll=0.005):
        self._rig, self._peer, port = rig, peer, free_port()
        # With no name server to ask, no start waits on a look-up.
        host = rig.engine.api.create_host_config(port_bindings={8000: ("127.0.0.1", port)}, dns=["127.0.0.1"])
        self.id = rig.create(rig.peers_image, peer.command, environment=peer.env, ports=[8000], host_config=host)
        rig.engine.api.start(self.id)
        self._http = Http(port, peer.headers)
        until(self.echo, poll)

    def echo(self):
        answer = self._http.call("POST", self._peer.path, self._peer.echo)
        assert answer["stdout"].strip() == "ok", answer
        return True

    def close(self):
        self._http.close()
        self._rig.remove(self.id)
