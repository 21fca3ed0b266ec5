import pytest

from tests.environments.rig import Project
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model), "sandbox": NOTHING_AHEAD}, KEY_ENV)


@pytest.fixture
def project(server, tmp_path):
    return lambda setup, files=None, on=server: Project(on, tmp_path, setup, files)
