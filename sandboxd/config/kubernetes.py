"""The `[kubernetes]` section. The Helm chart fills it in."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import ByteSize, Field, HttpUrl, PositiveFloat, field_validator

from sandboxd.config.base import Section


class KubernetesConfig(Section):
    namespace: str = Field(default="sandboxd-sandboxes", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """Where sandboxes' pods and volumes are made."""
    control_url: HttpUrl | None = None
    """The URL at which pods reach the server. Required."""
    kubeconfig: Path | None = None
    """The cluster's credentials. The default is the server's service account in a pod, else `KUBECONFIG`."""
    context: str | None = None
    """The kubeconfig's context, if not its current one."""
    network: Literal["isolated", "open"] = "isolated"
    """`isolated` starts no sandbox until a canary has shown that the network policy is enforced. `open` skips that,
    and lets agents reach whatever the cluster lets a pod reach."""
    runtime_class: str | None = None
    """The RuntimeClass of sandboxes, such as `gvisor` or `kata`."""
    storage_class: str | None = None
    """The storage class of workspaces, if not the cluster's default."""
    cpu_request: PositiveFloat = 0.1
    """Cores that the scheduler sets aside for a sandbox. `sandbox.cpus` is its limit."""
    memory_request: ByteSize = ByteSize(512 * 2**20)
    """Memory that the scheduler sets aside for a sandbox. `sandbox.memory` is its limit."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """The default is Kubernetes' own: `Always` for the tag `latest`, else `IfNotPresent`."""
    pod_template: dict[Literal["metadata", "spec"], dict[str, Any]] = {}
    """Merged over each sandbox's pod. Tables merge, and so do lists of named items; the container is `sandbox`."""
    start_timeout_seconds: PositiveFloat = 900
    """Longest wait for a pod on a node to start, with its image and volume."""
    schedule_timeout_seconds: PositiveFloat = 3600
    """Longest wait in line for a node with room."""

    @field_validator("pod_template")
    @classmethod
    def _whole_numbers(cls, template: Any) -> Any:
        # Helm writes every number as a float, and the API takes none.
        def number(text: str) -> float:
            return int(value) if (value := float(text)).is_integer() else value

        return json.loads(json.dumps(template, default=str), parse_float=number)
