"""Frozen environments, and the overlay volumes that are their clones.

The engine mounts them, so nothing gains privilege.

| volume                      | holds                                    |
| --------------------------- | ---------------------------------------- |
| `<prefix><environment>`     | the frozen files, which never change     |
| `<prefix><sandbox>.changes` | what the sandbox has written             |
| `<prefix><sandbox>.work`    | the overlay's scratch folder             |
| `<prefix><sandbox>`         | no files: the options that mount the two |
"""

import tarfile
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound

from sandboxd.errors import Unavailable
from sandboxd.link import launch
from sandboxd.rules.sandboxes.environment import LOST
from sandboxd.runtimes.base import INSTALLATION_LABEL, SANDBOX_LABEL

CLONE_LABEL = "sandboxd.clone-of"
PARTS = "/run/sandboxd"
"""Where a container mounts a clone's parts. The runner measures `changes` there."""
Mount = dict[str, Any]


def mount(name: str, target: str, *, read_only: bool = False) -> Mount:
    """A volume that exists, as a container's description names it."""
    options = {"NoCopy": True}
    return {"Type": "volume", "Source": name, "Target": target, "ReadOnly": read_only, "VolumeOptions": options}


def give_to_user(api: APIClient, container: str, path: str, uid: int = launch.USER, gid: int = launch.USER) -> None:
    """Make a user the owner of a volume's top folder, in a container that need not have started."""
    folder = tarfile.TarInfo("/")  # The engine skips an entry that is named ".".
    folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, 0o755, uid, gid
    api.put_archive(container, path, folder.tobuf() + bytes(2 * tarfile.BLOCKSIZE))


class Volumes:
    def __init__(self, installation: str) -> None:
        self._prefix, self._labels = f"sandboxd.{installation}.", {INSTALLATION_LABEL: installation}

    def name(self, id: str) -> str:
        return self._prefix + id

    def new_frozen(self, environment: str, target: str) -> Mount:
        """The mount that makes a frozen volume along with its container.

        One that was made earlier could be collected in between, and would come back with no label, to stay for good.
        """
        return {**mount(self.name(environment), target), "VolumeOptions": {"NoCopy": True, "Labels": self._labels}}

    def frozen(self, api: APIClient) -> set[str]:
        names = (volume["Name"] for volume in self._labelled(api))
        return {name.removeprefix(self._prefix) for name in names if name.startswith(self.name("en-"))}

    def remove_frozen(self, api: APIClient, environment: str) -> bool:
        """Remove a frozen volume, unless it has a clone or is being filled. The engine knows only of awake clones."""
        if self._labelled(api, f"{CLONE_LABEL}={environment}"):
            return False
        try:
            with suppress(NotFound):
                api.remove_volume(self.name(environment))
        except APIError as error:
            if error.status_code != 409:
                raise
            return False
        return True

    def clone(self, api: APIClient, environment: str, id: str, sandbox_id: str) -> None:
        """Make the volume `id` a clone of an environment. Its parts carry the labels of the sandbox."""
        labels = {**self._labels, SANDBOX_LABEL: sandbox_id, CLONE_LABEL: environment}
        # These come first, so that the collector sees the clone from now on.
        upper, work = (api.create_volume(self.name(f"{id}.{part}"), labels=labels) for part in ("changes", "work"))
        if not (lower := self._find(api, environment)):
            raise Unavailable(LOST, "the volume of its environment has been removed")
        # Without redirect_dir, renaming a frozen folder fails with EXDEV.
        folders = f"lowerdir={lower['Mountpoint']},upperdir={upper['Mountpoint']},workdir={work['Mountpoint']}"
        options = {"type": "overlay", "device": "overlay", "o": f"{folders},redirect_dir=on"}
        api.create_volume(self.name(id), "local", options, labels)

    def finish_clone(self, api: APIClient, container: str, environment: str) -> None:
        """Hand a new clone to the sandbox's user, once its container exists and so holds the frozen volume."""
        if not self._find(api, environment):  # It was collected meanwhile, and the engine has made an empty one.
            api.remove_container(container, force=True)
            with suppress(APIError):
                api.remove_volume(self.name(environment))
            raise Unavailable(LOST, "the volume of its environment has been removed")
        give_to_user(api, container, launch.ROOT)  # An overlay's top folder is its upper volume's, which is root's.

    def remove_clone(self, api: APIClient, id: str) -> None:
        for name in (id, f"{id}.changes", f"{id}.work"):
            with suppress(NotFound):
                api.remove_volume(self.name(name))

    def mounts(self, api: APIClient, id: str, environment: str | None) -> list[Mount] | None:
        """The mounts of a sandbox that is a clone, or that has no volume yet and is to be a clone of `environment`.

        The container mounts the clone's parts too, or `docker volume prune` would take them from under it.
        """
        found = self._find(api, id)
        if found is None and environment:
            self.clone(api, environment, id, id)
        elif found is None or not (environment := found["Labels"].get(CLONE_LABEL)):
            return None
        elif not self._find(api, f"{id}.changes"):
            self.remove_clone(api, id)  # It is lost, as a plain volume that someone removes.
            return None
        elif not self._find(api, environment):
            where = f"the files that it changed are in the volume {self.name(id)}.changes"
            raise Unavailable("volume_lost", f"someone removed the volume of this sandbox's environment; {where}")
        else:
            api.create_volume(self.name(f"{id}.work"), labels=found["Labels"])
        parts = {"environment": environment, "changes": f"{id}.changes", "work": f"{id}.work"}
        ties = [mount(self.name(name), f"{PARTS}/{folder}", read_only=True) for folder, name in parts.items()]
        return [mount(self.name(id), launch.ROOT), *ties]

    def _find(self, api: APIClient, id: str) -> Any:
        with suppress(NotFound):
            found = api.inspect_volume(self.name(id))
            return found if self._labels.items() <= (found["Labels"] or {}).items() else None

    def _labelled(self, api: APIClient, *more: str) -> list[Any]:
        labels = [*(f"{name}={value}" for name, value in self._labels.items()), *more]
        return api.volumes({"label": labels})["Volumes"] or []
