"""The Docker engine and the images that `make setup` builds. Whatever is missing fails a test; nothing is skipped."""

import contextlib
import os
import socket
import sys

import docker
import pytest
import tenacity

from sandboxd import images

# Ryuk is one more image to pull. Fixtures remove their own containers.
os.environ.setdefault("TESTCONTAINERS_RYUK_DISABLED", "true")

SERVICE_ADDRESS = "127.0.0.1" if sys.platform == "linux" else "0.0.0.0"
"""Where a service that is given to `on_loopback` listens."""


def on_loopback(container, port, **options):
    """Make a service's port reachable on this machine's loopback, and nowhere else.

    On Linux it shares the machine's network. A bridged container adds an interface when it starts and removes it when
    it stops, and at each such change Chromium, in another worker, drops the requests that it has in flight.
    """
    if sys.platform == "linux":
        return container.with_kwargs(network_mode="host", **options)
    container.ports[f"{port}/tcp"] = ("127.0.0.1", port)  # with_bind_ports would publish on every address
    return container.with_kwargs(**options)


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


@pytest.fixture(scope="session")
def bare_image(docker_client):
    """The name of a Debian image with no Python, git or Node."""
    return find_image(docker_client, "sandboxd-local/debian", "debian:bookworm-slim")
