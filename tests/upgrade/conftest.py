import pytest

from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD
from tests.upgrade import cases
from tests.upgrade.releases import RELEASES

SHARED_KEY = {"SANDBOXD_SECRETS_KEY": "a-key-that-every-replica-is-given"}


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.version)
def released(request, tmp_path_factory):
    """The command that runs a release."""
    return request.param.install(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def released_config():
    """More of the configuration file, which today's server is given unchanged."""
    return {}


@pytest.fixture(scope="module")
def upgrade(request, released, released_config, database_env, start_module_server, session_model):
    config = {"upstreams": upstreams(session_model), **released_config}
    config["sandbox"] = NOTHING_AHEAD | config.get("sandbox", {})  # Spares would come and go between the views.
    env = {**KEY_ENV, **database_env, **(SHARED_KEY if database_env else {})}
    server = start_module_server(config, env, program=released)
    yield cases.perform(server, request)
    server.close()


@pytest.fixture
def upgraded(upgrade):
    """Today's server, on what the release stored."""
    return upgrade.server


@pytest.fixture
def everything(upgrade):
    """The upgrade, with every case of the file stored."""
    return upgrade
