"""What a sandbox's pod, volume claim and credential are, as the API takes them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sandboxd.config import Config
from sandboxd.link import launch
from sandboxd.rules.sandboxes.services import Service, folder_key
from sandboxd.runtimes.base import STOP_SECONDS
from sandboxd.runtimes.kubernetes.api import Json

CONTAINER = "sandbox"
SERVICES_ANNOTATION = "sandboxd/services"
_SHARED_MEMORY = {"name": "shared-memory", "mountPath": "/dev/shm"}


def busy_annotations(busy: bool) -> Json:
    """The annotations that tell Cluster Autoscaler and Karpenter whether a pod may be moved.

    Without a mark, the first never moves a pod that has no controller.
    """
    return {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" if busy else "true",
        "karpenter.sh/do-not-disrupt": "true" if busy else None,
    }


def claim(config: Config, metadata: Json) -> Json:
    spec: Json = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": str(int(config.sandbox.disk))}},
    }
    return {"metadata": metadata, "spec": {**spec, "storageClassName": config.kubernetes.storage_class}}


def secret(metadata: Json, credential: str, owner: Json) -> Json:
    """The Secret with a sandbox's credential. It is deleted with the claim that owns it."""
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | {
        k: owner["metadata"][k] for k in ("name", "uid")
    }
    return {"metadata": {**metadata, "ownerReferences": [reference]}, "stringData": {"credential": credential}}


def sandbox_pod(
    config: Config,
    metadata: Json,
    image: str,
    url: str,
    aliases: list[Json],
    services: Mapping[str, Service] | None = None,
) -> Json:
    name = metadata["name"]
    credential = {"name": launch.CREDENTIAL, "valueFrom": {"secretKeyRef": {"name": name, "key": "credential"}}}
    container = describe_container(config, image, launch.COMMAND, launch.environment(url=url))
    container["env"].append(credential)
    container["volumeMounts"] = [{"name": "workspace", "mountPath": launch.ROOT}, _SHARED_MEMORY]
    volume = {"name": "workspace", "persistentVolumeClaim": {"claimName": name}}
    memory = {"name": _SHARED_MEMORY["name"], "emptyDir": {"medium": "Memory"}}  # it counts towards the limit
    spec: Json = {"containers": [container], "volumes": [volume, memory]}
    if beside := {name: service for name, service in (services or {}).items() if is_host_name(name)}:
        spec["containers"] += [_describe_service(config, *entry) for entry in beside.items()]
        spec["terminationGracePeriodSeconds"] = STOP_SECONDS
        metadata = {**metadata, "annotations": {SERVICES_ANNOTATION: " ".join(beside)}}
        aliases = [*aliases, {"ip": "127.0.0.1", "hostnames": list(beside)}]
    return _pod(config, metadata, spec, aliases)


def is_host_name(service: str) -> bool:
    return "_" not in service


def service_container(name: str) -> str:
    return f"service-{name}"


def _describe_service(config: Config, name: str, service: Service) -> Json:
    """A service's container. It is as confined as the sandbox's, but for a writable root."""
    settings, memory = config.kubernetes, service.memory or config.sandbox.service_memory
    cpus = service.cpus or config.sandbox.service_cpus
    container = describe_container(config, service.image, service.entrypoint or (), service.env)
    del container["workingDir"]
    container["securityContext"]["readOnlyRootFilesystem"] = False
    if service.user:
        uid, _, gid = service.user.partition(":")
        container["securityContext"] |= {"runAsUser": int(uid), "runAsGroup": int(gid or uid)}
    if service.ready:  # The server decides how long to wait, so the probe never gives up.
        probe = {"periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 10**6}
        container["startupProbe"] = {"exec": {"command": [_literal(word) for word in service.ready]}, **probe}
    requests = _amounts(min(settings.cpu_request, cpus), min(settings.memory_request, memory) // 2)
    return container | {
        "name": service_container(name),
        "args": [_literal(word) for word in service.command or ()],
        "resources": {
            "requests": requests | {"ephemeral-storage": "0"},
            "limits": _amounts(cpus, memory) | {"ephemeral-storage": str(int(config.sandbox.disk))},
        },
        "volumeMounts": [
            {"name": "workspace", "mountPath": folder, "subPath": f"services/{name}/{folder_key(folder)}"}
            for folder in service.data
        ],
    }


def probe_pod(config: Config, metadata: Json, script: str, arguments: Sequence[str], aliases: list[Json]) -> Json:
    """A pod that runs a Python script under the labels, class and template that a sandbox would have."""
    image = config.sandbox.toolbox_image or config.sandbox.image
    container = describe_container(config, image, ["python3", "-IS", "-c", script, *arguments], {})
    container["resources"] = {kind: {"cpu": "100m", "memory": "128Mi"} for kind in ("requests", "limits")}
    # A template may mount the workspace in a container of its own.
    volume = {"name": "workspace", "emptyDir": {}}
    return _pod(config, metadata, {"containers": [container], "volumes": [volume]}, aliases)


def always_pulling(pod: Json, images: Collection[str]) -> Json:
    """The pod, with these images asked of their registry. A node's own copy may be another project's private one."""

    def changed(container: Json) -> Json:
        return container | {"imagePullPolicy": "Always"} if container.get("image") in images else container

    kinds = [kind for kind in ("initContainers", "containers") if kind in pod["spec"]]
    return pod | {"spec": pod["spec"] | {kind: list(map(changed, pod["spec"][kind])) for kind in kinds}}


def describe_container(config: Config, image: str, command: Sequence[str], env: Mapping[str, str]) -> Json:
    limits, settings = config.sandbox, config.kubernetes
    return {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": [_literal(word) for word in command],
        "env": [{"name": name, "value": _literal(value)} for name, value in env.items()],
        "workingDir": "/",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {
            "requests": _amounts(min(settings.cpu_request, limits.cpus), min(settings.memory_request, limits.memory)),
            "limits": _amounts(limits.cpus, limits.memory),
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _pod(config: Config, metadata: Json, spec: Json, aliases: list[Json]) -> Json:
    settings = config.kubernetes
    spec |= {
        "restartPolicy": "Never",
        # The runner ignores SIGTERM. With 0 the pod would leave the API while its processes still ran.
        "terminationGracePeriodSeconds": spec.get("terminationGracePeriodSeconds", 1),
        "hostname": "sandbox",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "runtimeClassName": settings.runtime_class,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": launch.USER,
            "runAsGroup": launch.USER,
            "fsGroup": launch.USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if settings.network == "isolated":
        # DNS could carry data out. A look-up fails at once, where a blocked one would hang.
        spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    annotations = {key: value for key, value in busy_annotations(False).items() if value}
    pod = merge({"metadata": {"annotations": annotations}, "spec": spec}, settings.pod_template)
    ours: Json = merge(pod, {"metadata": metadata})
    ours["spec"]["hostAliases"] = [*aliases, *ours["spec"].get("hostAliases", [])]
    return ours


def merge(base: Any, over: Any) -> Any:
    """Lay `over` on `base`.

    Tables merge by key and lists of named items by name; anything else in `over` replaces what `base` has.
    """
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merge(base.get(key), value) for key, value in over.items()}
    if _named(base) and _named(over):
        return list(merge(*({item["name"]: item for item in items} for items in (base, over))).values())
    return over


def _named(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value)


def _amounts(cpus: float, memory: int) -> Json:
    return {"cpu": f"{max(1, round(cpus * 1000))}m", "memory": str(int(memory))}


def _literal(text: str) -> str:
    """Escape `$`, since the kubelet expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")
