"""A real PostgreSQL in a container, with a new database for each use."""

import uuid

import pytest

from tests.support.docker import SERVICE_ADDRESS, find_image, free_port, on_loopback, until_it_works

IMAGE = "postgres:15.13-bookworm"
IMAGES = ("sandboxd-local/postgres", IMAGE)
PASSWORD = "test-password"


class Postgres:
    def __init__(self, container, port):
        self._container = container
        self.port = port

    def url(self, database="postgres"):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True, connect_timeout=10) as connection:
            connection.execute(statement)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def stop(self):
        """Cut every connection and shut down. The data and the port stay."""
        self._container.stop(timeout=30)

    def start(self):
        """Return once it takes connections."""
        self._container.start()
        until_it_works(lambda: self.execute("SELECT 1"))

    def restart(self):
        self.stop()
        self.start()


@pytest.fixture(scope="session")
def postgres(docker_client):
    from testcontainers.core.container import DockerContainer

    # A port of Docker's choosing would change at a restart.
    port = free_port()
    container = (
        DockerContainer(find_image(docker_client, *IMAGES))
        .with_envs(POSTGRES_PASSWORD=PASSWORD, PGPORT=str(port))
        .with_command(f"postgres -c fsync=off -c max_connections=200 -c listen_addresses={SERVICE_ADDRESS}")
    )
    with on_loopback(container, port):
        server = Postgres(container.get_wrapped_container(), port)
        server.start()
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()
