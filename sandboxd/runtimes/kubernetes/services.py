"""A sandbox's services on Kubernetes: further containers of its pod, with their data on its volume."""

from collections.abc import Callable

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Invalid
from sandboxd.rules.sandboxes import services
from sandboxd.rules.sandboxes.services import Service, ServiceState
from sandboxd.runtimes.base import LARGEST_LOG, SandboxSpec
from sandboxd.runtimes.kubernetes import objects, status
from sandboxd.runtimes.kubernetes.api import ApiRefused, Json, KubernetesApi


class KubernetesServices:
    def __init__(self, api: KubernetesApi, settings: KubernetesConfig, name: Callable[[str], str]) -> None:
        """`name` gives the name of a sandbox's pod."""
        self._api, self._pod_name = api, name
        self._has_pull_secrets = bool(settings.pod_template.get("spec", {}).get("imagePullSecrets"))

    def in_pod(self, spec: SandboxSpec) -> dict[str, Service]:
        """The services that a sandbox's pod may hold. All of its images are pulled with the same secrets."""
        left_out = spec.anonymous_services if self._has_pull_secrets else ()
        return {name: service for name, service in spec.services.items() if name not in left_out}

    async def check(self, *, anonymous: bool = False) -> None:
        if anonymous and self._has_pull_secrets:
            raise Invalid(
                "service",
                "only the repository names its image, which the cluster would pull with the administrator's secrets; "
                "an administrator can name it with `sandboxd project set --service`",
            )

    async def start(self, id: str, name: str, service: Service, *, anonymous: bool = False) -> None:
        """It starts with the pod, unless its name cannot be a host name there."""
        if not objects.is_host_name(name):
            raise Invalid("service", "Kubernetes takes no underscore in a host name; give the service another name")

    async def restart(self, id: str, name: str) -> bool:
        """Say no: a container of a pod that never restarts comes back only with a new pod."""
        return False

    async def states(self, id: str) -> dict[str, ServiceState]:
        pod = await self._api.get(f"pods/{self._pod_name(id)}")
        if pod is None:
            return {}
        names = pod["metadata"].get("annotations", {}).get(objects.SERVICES_ANNOTATION, "").split()
        return {name: _state(pod, name) for name in names}

    async def passes(self, id: str, name: str, command: list[str]) -> bool:
        """Whether the kubelet has seen the command pass: it is the container's start-up probe."""
        pod = await self._api.get(f"pods/{self._pod_name(id)}")
        return bool(pod and _status(pod, name).get("started"))

    async def log(self, id: str, name: str, lines: int) -> str:
        path = f"pods/{self._pod_name(id)}/log"
        try:
            return await self._api.tail(path, LARGEST_LOG, container=objects.service_container(name), tailLines=lines)
        except ApiRefused as refusal:
            if refusal.answer in (400, 404):  # It has not started, or the pod is gone.
                return ""
            raise

    async def end_if_larger(self, id: str, name: str, limit: int) -> bool:
        """Say no: its data is on the sandbox's volume, and counts towards that one's limit."""
        return False


def _status(pod: Json, name: str) -> Json:
    found = pod["status"].get("containerStatuses", [])
    return next((each for each in found if each["name"] == objects.service_container(name)), {})


def _state(pod: Json, name: str) -> ServiceState:
    state = _status(pod, name).get("state", {})
    if "running" in state:
        return ServiceState("running")
    if ended := state.get("terminated"):
        if ended.get("reason") == "StartError":
            return ServiceState("ended", f"cannot be run: {ended.get('message')}")
        return services.ending(ended["exitCode"], out_of_memory=ended.get("reason") == "OOMKilled")
    waiting = state.get("waiting", {})
    said = waiting.get("message") or waiting.get("reason", "")
    if status.cannot_be_pulled(waiting):
        return ServiceState("ended", f"has an image that the cluster cannot pull ({said})")
    return ServiceState("starting", said)
