"""A server, a project with secrets, and a host that only its set-up can reach."""

import pytest

from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD
from tests.trust.rig import HOST, Outside, Shop


@pytest.fixture(scope="session")
def maintainer(gitea):
    return gitea.user()


@pytest.fixture(scope="session")
def trust_config(tmp_path_factory, gitea, maintainer, session_model):
    token_file = tmp_path_factory.mktemp("github") / "token"
    token_file.write_text(maintainer.token)
    return {
        "github": {"url": gitea.url, "api_url": gitea.api_url, "token_file": str(token_file)},
        "upstreams": upstreams(session_model),
        "egress": {"hosts": {HOST: "127.0.0.1"}, "allow_private": [HOST]},
        "sandbox": {"max": 1000, **NOTHING_AHEAD},
    }


@pytest.fixture(scope="module")
def server(start_module_server, trust_config):
    return start_module_server(trust_config, KEY_ENV)


@pytest.fixture
def outside():
    with Outside() as host:
        yield host


@pytest.fixture
def shop(server, gitea, maintainer, outside):
    return Shop(server, gitea, maintainer, outside)
