"""What a pod needs besides, when its image was not built FROM ours: the toolbox, a user and the usual folders."""

from sandboxd.config import Config
from sandboxd.link import launch
from sandboxd.runtimes import toolbox
from sandboxd.runtimes.kubernetes import objects
from sandboxd.runtimes.kubernetes.api import Json

READER, FILLER = "read-image", "toolbox"
"""The init containers: one in the sandbox's image, and one in ours."""
_ACCOUNTS = "/opt/sandboxd-accounts"
# The kubelet would make the folders for root.
_READ = f"""
for name in passwd group; do
    [ ! -r /etc/$name ] || cat /etc/$name >{_ACCOUNTS}/$name
    : >>{_ACCOUNTS}/$name
done
[ ! -x /bin/bash ] || : >{_ACCOUNTS}/bash
mkdir -p {launch.ROOT}/workspace {launch.ROOT}/tmp
"""


def has_toolbox(pod: Json) -> bool:
    return any(each["name"] == FILLER for each in pod["spec"].get("initContainers", []))


def with_toolbox(config: Config, pod: Json) -> Json:
    """A sandbox's pod, changed to run from a copy of the toolbox."""
    sandbox = next(each for each in pod["spec"]["containers"] if each["name"] == objects.CONTAINER)
    tools = {"name": "toolbox", "mountPath": toolbox.PATH}
    accounts = {"name": "accounts", "mountPath": _ACCOUNTS}
    reader = objects.describe_container(config, sandbox["image"], ["/bin/sh", "-ec", _READ], {})
    reader |= {"name": READER, "volumeMounts": [accounts, {"name": "workspace", "mountPath": launch.ROOT}]}
    source = config.sandbox.toolbox_image or config.sandbox.image
    filler = objects.describe_container(config, source, [*toolbox.fill_command(), _ACCOUNTS], {})
    filler |= {"name": FILLER, "volumeMounts": [accounts, tools]}

    mounts: list[Json] = [tools | {"readOnly": True}]
    for name in ("passwd", "group"):
        mounts.append({"name": "accounts", "mountPath": f"/etc/{name}", "subPath": name, "readOnly": True})
    for path, folder in (("/workspace", "workspace"), ("/tmp", "tmp"), ("/var/tmp", "tmp")):
        mounts.append({"name": "workspace", "mountPath": path, "subPath": folder})
    taken = {mount["mountPath"] for mount in sandbox["volumeMounts"]}
    fitted = sandbox | {
        "command": list(toolbox.COMMAND),
        "volumeMounts": [*sandbox["volumeMounts"], *(mount for mount in mounts if mount["mountPath"] not in taken)],
    }
    spec = pod["spec"] | {
        "initContainers": [reader, filler, *pod["spec"].get("initContainers", [])],
        "containers": [fitted if each is sandbox else each for each in pod["spec"]["containers"]],
        "volumes": [*pod["spec"]["volumes"], *({"name": name, "emptyDir": {}} for name in ("toolbox", "accounts"))],
    }
    return pod | {"spec": spec}


def without_pull_secrets(pod: Json) -> Json:
    return pod | {"spec": {name: value for name, value in pod["spec"].items() if name != "imagePullSecrets"}}
