"""Sandboxes as containers of one Docker engine."""

from sandboxd.config import Config
from sandboxd.runtimes.base import Runtime
from sandboxd.runtimes.docker.runtime import DockerRuntime


def create(config: Config, installation: str) -> Runtime:
    return DockerRuntime(config.sandbox, installation)
