"""Copies a sandbox's volume into a frozen one, and finds out once whether the engine can clone that."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from sandboxd.errors import Problem, Unavailable
from sandboxd.link import launch
from sandboxd.rules.sandboxes.environment import PRIVATE_FOLDERS
from sandboxd.runtimes import toolbox
from sandboxd.runtimes.docker.engine import Engine
from sandboxd.runtimes.docker.volumes import PARTS, Mount, Volumes, give_to_user, mount

logger = logging.getLogger(__name__)

_FROZEN = f"{PARTS}/frozen"
_SHARED = " ".join(f"! -name {name}" for name in PRIVATE_FOLDERS)
# One `cp` keeps hard links. Git knows a file by its inode, so it looks at each now, and not in every clone.
_COPY = f"""
PATH=$PATH:{toolbox.PATH}/bin
find {launch.ROOT} -mindepth 1 -maxdepth 1 {_SHARED} -exec cp -a -t {_FROZEN} {{}} +
git -C {_FROZEN}/workspace update-index -q --refresh || true
"""
# Where a frozen folder cannot be renamed, `mv` copies it, and its files get new inodes.
_PROBE = f"""
cd {_FROZEN}; before=$(find workspace/.git/HEAD -printf %i); mkdir new; mv workspace new/
test "$(find new/workspace/.git/HEAD -printf %i)" = "$before"
"""


class Freezer:
    def __init__(self, engine: Engine, volumes: Volumes) -> None:
        self._engine, self._volumes = engine, volumes
        self._can_clone: bool | None = None

    async def freeze(self, id: str, environment: str) -> bool:
        if self._can_clone is False:
            return False
        volumes = self._volumes
        sandbox = await self._engine.run(lambda api: api.inspect_container(volumes.name(id)))
        await self._run(sandbox, f"{id}.freeze", _COPY, volumes.new_frozen(environment, _FROZEN))
        if self._can_clone is None:
            self._can_clone = await self._probe(sandbox, id, environment)
        return self._can_clone

    async def _probe(self, sandbox: Any, id: str, environment: str) -> bool:
        probe = f"{id}.probe"
        try:
            await self._engine.run(lambda api: self._volumes.clone(api, environment, probe, id))
            await self._run(sandbox, probe, _PROBE, mount(self._volumes.name(probe), _FROZEN))
        except Problem as problem:
            if problem.code not in ("engine_error", "freeze"):
                raise
            logger.warning("the Docker engine cannot clone a volume, so environments are copied: %s", problem.message)
            return False
        finally:
            await self._engine.run(lambda api: self._volumes.remove_clone(api, probe))
        return True

    async def _run(self, sandbox: Any, id: str, script: str, volume: Mount) -> None:
        """Run a script in a container like the sandbox's, with one more volume.

        It has the sandbox's labels, so whatever a killed server leaves of it goes with the sandbox.
        """
        name, like = self._volumes.name(id), sandbox["Config"]
        limits = {key: sandbox["HostConfig"].get(key) for key in ("Memory", "PidsLimit", "Runtime")}
        mounts = [each for each in sandbox["Mounts"] if each["Type"] == "volume"]
        wanted = {
            **{key: like[key] for key in ("Labels", "User")},
            "Image": sandbox["Image"],
            "Env": [entry for entry in like["Env"] if entry.startswith("PATH=")],
            "Entrypoint": ["sh", "-ec", script],
            "WorkingDir": "/",
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                **limits,
                "NetworkMode": "none",
                "ReadonlyRootfs": True,
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "LogConfig": {"Type": "json-file"},
                "Mounts": [*(mount(each["Name"], each["Destination"], read_only=True) for each in mounts), volume],
            },
        }

        def remove(api: APIClient) -> None:
            with suppress(NotFound):
                api.remove_container(name, force=True, v=True)

        def start(api: APIClient) -> None:
            remove(api)
            api.create_container_from_config(wanted, name)  # type: ignore[no-untyped-call]
            give_to_user(api, name, _FROZEN)
            api.start(name)

        try:
            await self._engine.run(start)
            pause = 0.02
            while (state := await self._engine.run(lambda api: api.inspect_container(name)["State"]))["Running"]:
                await asyncio.sleep(pause := min(1.2 * pause, 0.5))
            if state["ExitCode"]:
                said = await self._engine.run(lambda api: api.logs(name, tail=5))
                raise Unavailable("freeze", said.decode(errors="replace").strip() or f"status {state['ExitCode']}")
        finally:
            await self._engine.run(remove)
