import subprocess

import pytest


@pytest.fixture(scope="session")
def repo(tmp_path_factory):
    """A repository whose folder `many` has one file more than a folder of agents may."""
    path = tmp_path_factory.mktemp("repo")
    (path / "many").mkdir()
    for number in range(501):
        (path / "many" / str(number)).touch()
    script = "git init -qb main && git add . && git -c user.name=test -c user.email=test@example.test commit -qm Start"
    subprocess.run(script, shell=True, cwd=path, check=True)
    return path
