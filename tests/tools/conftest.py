import socket

import pytest

from tests.support import everything as reference
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import servers


@pytest.fixture(scope="module")
def everything():
    with reference.Everything() as running:
        yield running


@pytest.fixture(scope="module")
def closed_port():
    """It stays bound, so that no other test's server gets it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory, sandbox_image, session_model, everything, closed_port):
    mcp = {
        "every": everything.config | {"tools": ["echo", "get-*", "toggle-*"]},
        "slow": everything.config | {"timeout_seconds": 0.5},
        "keyless": {"url": everything.url},
        "down": {"url": f"http://127.0.0.1:{closed_port}/mcp"},
    }
    limits = {"foreground_seconds": 0.5, "attachments": "2MiB"}
    config = {"upstreams": upstreams(session_model), "mcp": mcp, "limits": limits, "sandbox": {"max": 1000}}
    with servers(tmp_path_factory, sandbox_image) as start:
        yield start(config, KEY_ENV | reference.KEY_ENV)
