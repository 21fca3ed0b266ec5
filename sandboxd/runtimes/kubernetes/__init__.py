"""Sandboxes as pods of one Kubernetes namespace."""

from sandboxd.config import Config
from sandboxd.runtimes.base import Runtime
from sandboxd.runtimes.kubernetes.runtime import KubernetesRuntime


def create(config: Config, installation: str) -> Runtime:
    return KubernetesRuntime(config, installation)
