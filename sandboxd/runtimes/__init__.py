"""Where sandboxes live: Docker, Kubernetes, or a user's own machine."""

from importlib import import_module

from sandboxd.config import Config
from sandboxd.runtimes.base import Observed, Runtime, SandboxSpec

__all__ = ["Observed", "Runtime", "SandboxSpec", "load"]


def load(config: Config, installation: str) -> Runtime:
    """The configured runtime, from its package's `create`. The other's client library is never imported."""
    runtime: Runtime = import_module(f"{__name__}.{config.sandbox.runtime}").create(config, installation)
    return runtime
