import itertools

import pytest

from tests.support.model import KEY_ENV, upstreams
from tests.workspaces.rig import FILES, IDENTITY, Clone


@pytest.fixture(scope="session")
def owner(gitea):
    return gitea.user()


@pytest.fixture(scope="session")
def token_file(tmp_path_factory, gitea, owner):
    path = tmp_path_factory.mktemp("github") / "token"
    path.write_text(gitea.token(owner.name) + "\n")
    return path


@pytest.fixture(scope="session")
def github(gitea, token_file):
    return {"url": gitea.url, "api_url": gitea.api_url, "token_file": str(token_file)}


@pytest.fixture(scope="module")
def server(start_module_server, github, token_file, session_model):
    """The git settings of its machine would break every fetch, if it read them."""
    settings = token_file.with_name("gitconfig")
    settings.write_text(f'[url "file:///nowhere/"]\n\tinsteadOf = {github["url"]}\n')
    env = {"GIT_CONFIG_GLOBAL": str(settings), "GIT_DIR": "/nowhere", **KEY_ENV}
    return start_module_server({"github": github, "upstreams": upstreams(session_model), "sandbox": {"max": 1000}}, env)


@pytest.fixture
def repo(gitea, owner):
    return gitea.repo(owner, files=FILES)


@pytest.fixture
def project(server, repo):
    return server.post("/projects", repo=repo.full_name)["name"]


@pytest.fixture
def clones(tmp_path):
    home = Clone(tmp_path, tmp_path / "home")
    home.home.mkdir()
    home.sh("".join(f"git config --global user.{key} '{value}'\n" for key, value in IDENTITY.items()))
    home.sh("git lfs install --skip-repo")
    numbers = itertools.count()

    def clone(repo):
        name = f"my clone {next(numbers)}"
        home.sh(f"git clone -q {repo.push_url} '{name}'")
        return Clone(tmp_path.resolve() / name, home.home)

    return clone


@pytest.fixture
def clone(clones, repo):
    return clones(repo)
