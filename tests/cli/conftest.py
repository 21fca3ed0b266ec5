import subprocess

import pytest

from tests.support.server import SANDBOXD


@pytest.fixture(scope="session")
def parent(server):
    """A shell thread whose children share one container."""
    thread = server.run("true", title="parent")
    yield thread["id"]
    server.archive(thread)


@pytest.fixture
def spawn(server, parent):
    """Runs `thread spawn` for a shell child of `parent`."""
    return lambda *args, **options: server.cli(
        "thread", "spawn", "--provider", "shell", "--parent", parent, *args, **options
    )


@pytest.fixture
def cli_env(server):
    return {**server.base_env, "SANDBOXD_URL": server.url, "SANDBOXD_TOKEN": server.token}


@pytest.fixture
def start_cli(cli_env, tmp_path):
    """Starts a command without waiting for it."""
    started = []

    def start(*args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        started.append(subprocess.Popen([SANDBOXD, *args], env=cli_env, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def checkout(tmp_path):
    """A person's clone of a repository that has one pushed commit."""
    script = """
        git init -q --bare -b main remote.git && git init -q -b main clone && cd clone
        git config user.name "Test User" && git config user.email user@example.test
        git remote add origin "file://$(cd ../remote.git && pwd)"
        echo pushed > README && git add README && git commit -qm start && git push -qu origin main
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    return tmp_path / "clone"
