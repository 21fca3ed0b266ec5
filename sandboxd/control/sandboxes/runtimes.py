"""Which runtime runs a sandbox."""

from dataclasses import dataclass

from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.runtimes import Runtime


@dataclass(frozen=True)
class Runtimes:
    configured: Runtime
    """Docker or Kubernetes."""
    hosts: Runtime
    """The users' own machines."""

    def of(self, sandbox: Sandbox) -> Runtime:
        return self.hosts if sandbox.kind == "host" else self.configured
