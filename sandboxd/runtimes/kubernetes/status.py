"""What a pod's status means for its sandbox."""

import re
import time
from dataclasses import dataclass
from datetime import datetime

from sandboxd.link import loader
from sandboxd.runtimes import toolbox
from sandboxd.runtimes.base import Observed
from sandboxd.runtimes.kubernetes.api import Json
from sandboxd.runtimes.kubernetes.objects import CONTAINER
from sandboxd.runtimes.kubernetes.toolbox_pod import FILLER, READER

_KILLED = 137
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|denied|unauthorized|403 Forbidden|no match for platform", re.I)
# The kubelet tries again by itself, and most other faults of a registry or of its own caches pass.
_PATIENCE_SECONDS = 60
# A new pod is unschedulable for a moment while its volume binds.
_SETTLING_SECONDS = 2


@dataclass(frozen=True)
class Trouble:
    code: str
    message: str
    patience: float = 0
    """How long it must last to count."""


def age(found: Json) -> float:
    return time.time() - datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp()


def leaving(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]


def finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed") or bool(state(pod, "terminated"))


def state(pod: Json, name: str, container: str = CONTAINER) -> Json:
    """The details of one of the pod's containers, if it is `waiting`, `running` or `terminated` as `name` asks."""
    containers = [*pod["status"].get("containerStatuses", []), *pod["status"].get("initContainerStatuses", [])]
    return next((each["state"].get(name, {}) for each in containers if each["name"] == container), {})


def _condition(pod: Json, kind: str, value: str) -> Json:
    conditions = pod["status"].get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, value)), {})


def ending(pod: Json) -> str | None:
    """Why the pod has ended or is ending, if it is."""
    if not (finished(pod) or leaving(pod)):
        return None
    if pod["status"].get("reason") == "Evicted" or _condition(pod, "DisruptionTarget", "True"):
        return "evicted"
    ended = state(pod, "terminated")
    # The reason is also given when the kernel killed only a child, long before.
    if ended.get("exitCode") == loader.NO_ROOM:
        return "disk"
    return "oom" if (ended.get("reason"), ended.get("exitCode")) == ("OOMKilled", _KILLED) else "exit"


def cannot_be_pulled(waiting: Json) -> bool:
    """Whether a container waits for an image that no further try will bring."""
    reason, said = waiting.get("reason"), waiting.get("message", "")
    return reason in _PULL_FAILURES[2:] or (reason in _PULL_FAILURES and bool(_NO_SUCH_IMAGE.search(said)))


def trouble(pod: Json) -> Trouble | None:
    """What keeps the pod from running, if anything but time."""
    name = pod["metadata"]["name"]
    image = next(each["image"] for each in pod["spec"]["containers"] if each["name"] == CONTAINER)
    if reason := ending(pod):
        said = (state(pod, "terminated").get("message") or pod["status"].get("message") or "").strip()
        if reason == "exit" and (why := _why_unfit(pod, said)):
            return Trouble("bad_image", toolbox.unfit(image, why).message)
        how = {"oom": "ran out of memory", "evicted": "was evicted"}.get(reason, "has ended")
        return Trouble("sandbox_lost", f"the pod {name} {how}" + (f": {said[-500:]}" if said else ""))
    if unplaced := _condition(pod, "PodScheduled", "False"):
        return Trouble("unschedulable", unplaced.get("message") or unplaced["reason"], _SETTLING_SECONDS)
    waiting = state(pod, "waiting")
    for each in pod["spec"].get("initContainers", []):
        if each["name"] in (READER, FILLER) and (found := state(pod, "waiting", each["name"])):
            image, waiting = each["image"], found
            break
    reason, said = waiting.get("reason", ""), waiting.get("message", "")
    if reason in _PULL_FAILURES:
        fix = "check its name and the pull secret; `make push` publishes the default one"
        message = f"the cluster cannot pull the image {image!r} ({said or reason}); {fix}"
        return Trouble("image_pull", message, 0 if cannot_be_pulled(waiting) else _PATIENCE_SECONDS)
    if reason.startswith("CreateContainer"):
        message = f"the pod {name} cannot start ({said}); check kubernetes.pod_template"
        return Trouble("pod_config", message, _PATIENCE_SECONDS)
    return None


def _why_unfit(pod: Json, said: str) -> str | None:
    """What the image lacks, if that is why the pod has ended. `said` is its container's last message."""
    reader, filler = (state(pod, "terminated", name) for name in (READER, FILLER))
    if "exec format error" in said + reader.get("message", ""):
        return "it is for another architecture than the node's"
    if reader.get("exitCode"):
        return toolbox.NO_SHELL if reader.get("reason") == "StartError" else reader.get("message") or "its shell failed"
    if filler.get("exitCode"):
        last = filler.get("message", "").strip().rpartition("\n")[2]
        return f"the toolbox cannot be copied ({last}); set sandbox.toolbox_image to a sandboxd image"
    if "executable file not found" in said:
        return "it has no python3"
    return said.partition(loader.BAD_IMAGE)[2] or None


def observed(pod: Json, has_volume: bool, dialled: bool) -> Observed:
    """The sandbox's state, from its pod. A dial counts as running, since it comes before the kubelet's report."""
    if reason := ending(pod):
        return Observed("exited", reason, has_volume)
    if dialled or state(pod, "running"):
        return Observed("running", None, has_volume)
    found = trouble(pod)
    return Observed("starting", found.code if found else None, has_volume)
