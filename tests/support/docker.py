"""The Docker engine and the images that `make setup` builds. Whatever is missing fails a test; nothing is skipped."""

import contextlib
import os
import socket

import docker
import pytest
import tenacity

from sandboxd import images

# Ryuk is one more image to pull. Fixtures remove their own containers.
os.environ.setdefault("TESTCONTAINERS_RYUK_DISABLED", "true")


def find_image(client, *names):
    """The first of `names` that the engine holds."""
    for name in names:
        with contextlib.suppress(docker.errors.ImageNotFound):
            client.images.get(name)
            return name
    pytest.fail(f"the Docker engine has no image {names[-1]}; run `make setup`", pytrace=False)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def until_it_works(attempt, seconds=120):
    """Repeat `attempt` until it stops raising, and return its result."""
    retrying = tenacity.Retrying(stop=tenacity.stop_after_delay(seconds), wait=tenacity.wait_fixed(0.1), reraise=True)
    return retrying(attempt)


@pytest.fixture(scope="session")
def docker_client():
    try:
        client = docker.from_env(timeout=120)
    except docker.errors.DockerException as error:
        pytest.fail(f"no Docker engine answers ({error}); use `make test`, or `scripts/run pytest`", pytrace=False)
    with contextlib.closing(client):
        yield client


@pytest.fixture(scope="session")
def sandbox_image(docker_client):
    """The name of the default image."""
    return find_image(docker_client, images.default_tag("default"))


@pytest.fixture(scope="session")
def opencode_image(docker_client):
    """The name of the default image with OpenCode added."""
    return find_image(docker_client, images.default_tag("opencode"))
