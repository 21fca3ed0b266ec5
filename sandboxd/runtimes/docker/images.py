"""Finds images, and makes one that was not built FROM ours fit to run a sandbox.

Such an image gets one thin layer, with the user and the links that ours has, and the toolbox as a read-only volume.
Nothing of the image runs meanwhile. Both are caches: named by their contents, shared by the installations on an engine,
and removed once the name that they were made from means another image.
"""

import asyncio
import hashlib
import io
import posixpath
import re
import tarfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound

from sandboxd import images
from sandboxd.config.sandbox import SandboxConfig
from sandboxd.errors import Unavailable
from sandboxd.link import launch
from sandboxd.runtimes import toolbox
from sandboxd.runtimes.base import Progress
from sandboxd.runtimes.docker import pulls
from sandboxd.runtimes.docker.engine import Engine
from sandboxd.runtimes.toolbox import fill

IMAGE_LABEL = "sandboxd.image"
"""On a thin layer, its containers and a toolbox: the name of the image that it was made from."""
_IMAGE_ID_LABEL = "sandboxd.image-id"
_HELPER_LABEL = "sandboxd.helper"
_FITTED = "sandboxd-fitted"
_PUBLIC = "sandboxd-public"
_TOOLBOX = "sandboxd-toolbox"
_LINKS = {"/workspace": f"{launch.ROOT}/workspace", "/tmp": f"{launch.ROOT}/tmp", "/var/tmp": f"{launch.ROOT}/tmp"}
_FILL_SECONDS = 1800
_LARGEST_ACCOUNTS = 8 * 2**20

Json = dict[str, Any]


class Images:
    def __init__(self, engine: Engine, config: SandboxConfig) -> None:
        self._engine, self._config = engine, config
        self._pulls = pulls.Pulls(engine)
        self._ours: set[str] = set()  # names last seen to mean an image of ours, so that a start need not ask again
        self._compared: dict[str, str] = {}  # the engine's own image of each name that a repository has asked for
        self._filled: dict[str, str] = {}  # toolboxes known to be complete, with when each volume was made
        self._making: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check(self, image: str, anonymous: bool) -> str:
        name = held_as(self._config, image, anonymous)
        found = await self._inspect(name)
        return str(found["Id"]) if found else await self._pulls.look_up(image, anonymous=name != image)

    async def pull(self, image: str, progress: Progress, anonymous: bool) -> None:
        if (name := held_as(self._config, image, anonymous)) != image:
            await self._pull_public(image, name, progress)
        elif image not in self._ours and not await self._inspect(image):
            await self._pulls.pull(image, progress)

    async def _pull_public(self, image: str, name: str, progress: Progress) -> None:
        """Pull a repository's image if there is no public copy, or `docker pull` may have found a newer one."""
        public, own = await self._inspect(name), await self._inspect(image)
        if public is None:
            await self._pulls.pull(image, progress, public_as=name, held=own is not None)
        elif own and own["Id"] not in (public["Id"], self._compared.get(image)):
            self._compared[image] = own["Id"]
            with suppress(Unavailable):  # The copy will do.
                await self._pulls.pull(image, progress, public_as=name, held=True)

    def forget(self, image: str) -> None:
        """Look again next time, since the image was not what it was last seen to be."""
        self._ours.discard(image)

    async def own(self) -> str:
        """The name of the image that the toolbox comes from, which is on the engine."""
        image = self._config.toolbox_image
        if image is None:
            await self._inspect(self._config.image)
            image = self._config.image if self._config.image in self._ours else images.default_tag("default")
        await self.pull(image, _unheard, anonymous=False)
        return image

    async def fit(self, container: Json) -> Json:
        """A sandbox's container, changed to run from the toolbox if its image needs that."""
        image = container["Image"]
        found = None if image in self._ours else await self._inspect(image)
        if found is None or image in self._ours:
            return container
        async with self._making[image]:
            fitted = await self._engine.run(lambda api: _fitted(api, image, found))
        if fitted is None:
            return container
        mount = await self._toolbox(image, found)
        host = container["HostConfig"] | {"Mounts": [*container["HostConfig"]["Mounts"], mount]}
        return container | {"Image": fitted, "Entrypoint": toolbox.COMMAND, "HostConfig": host}

    async def _inspect(self, image: str) -> Json | None:
        found = await self._engine.run(lambda api: _inspect(api, image))
        if found and images.SOURCES_LABEL in _labels(found):
            self._ours.add(image)
        else:
            self._ours.discard(image)
        return found

    async def _toolbox(self, image: str, found: Json) -> Json:
        """The mount of a complete toolbox for that image."""
        own = await self.own()
        if (source := await self._inspect(own)) is None:
            raise pulls.missing(own)
        if found["Architecture"] != source["Architecture"]:
            why = f"it is for {found['Architecture']}, and sandboxes here run on {source['Architecture']}"
            raise toolbox.unfit(image, why)
        name = f"{_TOOLBOX}-{_digest(source['Id'], toolbox.version())}"
        labels = {IMAGE_LABEL: own, _IMAGE_ID_LABEL: source["Id"]}
        options = {"NoCopy": True, "Labels": labels}
        mount = {"Type": "volume", "Source": name, "Target": toolbox.PATH, "VolumeOptions": options}

        def work(api: APIClient) -> None:
            made = api.create_volume(name, labels=labels)["CreatedAt"]
            if self._filled.get(name) != made:
                _fill(api, own, source["Id"], mount)
                self._filled[name] = made
                _collect(api)

        async with self._making[name]:
            await self._engine.run(work)
        return mount | {"ReadOnly": True}


def held_as(config: SandboxConfig, image: str, anonymous: bool) -> str:
    """The name under which the engine holds an image.

    One that a repository chose has a name of its own, which only a pull with no credential gives. Under the usual
    name the engine may hold another project's private image, or a local build.
    """
    if not anonymous or image == config.image:
        return image
    return f"{_PUBLIC}:{re.sub(r'[^A-Za-z0-9.]+', '-', image).strip('.-')[:100]}-{_digest(image)}"


def name_of(container: Json) -> str:
    """The name that a container's image was asked for by."""
    return str(_labels(container).get(IMAGE_LABEL) or container["Config"]["Image"])


async def _unheard(line: str) -> None:
    pass


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _labels(found: Json) -> dict[str, str]:
    return (found.get("Config") or {}).get("Labels") or {}


def _inspect(api: APIClient, image: str) -> Json | None:
    try:
        return dict(api.inspect_image(image))  # type: ignore[no-untyped-call]
    except APIError as error:
        if error.is_client_error():
            return None
        raise


@contextmanager
def _helper(api: APIClient, description: Json, labels: dict[str, str]) -> Iterator[str]:
    """A container for the length of a block. `_collect` removes one that a killed server has left."""
    host = {"NetworkMode": "none", "CapDrop": ["ALL"], **description.get("HostConfig", {})}
    whole = description | {"Labels": labels | {_HELPER_LABEL: "image"}, "HostConfig": host}
    id = api.create_container_from_config(whole)["Id"]  # type: ignore[no-untyped-call]
    try:
        yield id
    finally:
        with suppress(NotFound):
            api.remove_container(id, force=True, v=True)


def _fill(api: APIClient, name: str, image_id: str, mount: Json) -> None:
    host = {"Mounts": [mount], "ReadonlyRootfs": True, "LogConfig": {"Type": "json-file"}}
    description = {"Image": image_id, "Entrypoint": toolbox.fill_command(), "User": "0:0", "WorkingDir": "/"}
    with _helper(api, description | {"HostConfig": host}, {}) as id:
        api.start(id)
        if api.wait(id, timeout=_FILL_SECONDS)["StatusCode"]:
            said = api.logs(id, tail=1).decode(errors="replace").strip()[-500:]
            if "No space left" in said:
                raise Unavailable("capacity", "the Docker engine's disk is full")
            fix = "set sandbox.toolbox_image to one that `sandboxd images build` made"
            raise Unavailable("bad_image", f"the toolbox cannot be copied from {name!r} ({said}); {fix}")


def _fitted(api: APIClient, image: str, found: Json) -> str | None:
    """The name of the image with its thin layer, or None if it is laid out as ours is."""
    tag = _digest(image, found["Id"], toolbox.version())
    if _inspect(api, f"{_FITTED}:{tag}"):
        return f"{_FITTED}:{tag}"
    labels = {IMAGE_LABEL: image, _IMAGE_ID_LABEL: found["Id"]}
    with _helper(api, {"Image": found["Id"], "Entrypoint": ["/bin/sh"]}, labels) as id:
        if _stat(api, id, "/workspace").get("linkTarget") == _LINKS["/workspace"]:
            return None
        if not _stat(api, id, "/bin/sh"):
            raise toolbox.unfit(image, toolbox.NO_SHELL)
        accounts = (_read(api, id, f"/etc/{name}") for name in ("passwd", "group"))
        passwd, group = fill.with_user(next(accounts), next(accounts), bool(_stat(api, id, "/bin/bash")))
        volumes = set(map(posixpath.normpath, (found.get("Config") or {}).get("Volumes") or ()))
        if taken := volumes & {"/workspace", launch.ROOT}:
            raise toolbox.unfit(image, f"it declares a volume at {min(taken)}, where the sandbox's own files go")
        links = {path: target for path, target in _LINKS.items() if path not in volumes}
        api.put_archive(id, "/", _layer({"etc/passwd": passwd, "etc/group": group}, links))
        api.commit(id, _FITTED, tag, changes=f"LABEL {_HELPER_LABEL}=none")
    _collect(api)
    return f"{_FITTED}:{tag}"


def _stat(api: APIClient, id: str, path: str) -> Json:
    """What the engine says of a path in a container, or nothing if there is none."""
    with suppress(NotFound):
        chunks, found = api.get_archive(id, path, chunk_size=512)
        next(chunks, None)
        chunks.close()
        return dict(found)
    return {}


def _read(api: APIClient, id: str, path: str) -> str:
    """The text of a small file in a container, or nothing if there is none."""
    found = _stat(api, id, path)
    if found and (target := found.get("linkTarget")):
        found = _stat(api, id, path := target)
    if not found or found["size"] > _LARGEST_ACCOUNTS or found["mode"] >> 31:  # the top bit marks a folder
        return ""
    with tarfile.open(fileobj=io.BytesIO(b"".join(api.get_archive(id, path)[0]))) as archive:
        file = archive.extractfile(archive.getmembers()[0])
        return file.read().decode(errors="surrogateescape") if file else ""


def _layer(files: dict[str, str], links: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for folder, mode in (("", 0o755), ("/workspace", 0o755), ("/tmp", 0o1777)):
            entry = tarfile.TarInfo(f"{launch.ROOT[1:]}{folder}")
            entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, mode, launch.USER, launch.USER
            archive.addfile(entry)
        for path, target in links.items():
            entry = tarfile.TarInfo(path[1:])
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
        for path, text in files.items():
            entry, data = tarfile.TarInfo(path), text.encode(errors="surrogateescape")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def _collect(api: APIClient) -> None:
    """Remove what was made from images that are gone or replaced. The engine refuses whatever is in use."""

    def outdated(labels: dict[str, str]) -> bool:
        return (_inspect(api, labels[IMAGE_LABEL]) or {}).get("Id") != labels[_IMAGE_ID_LABEL]

    for helper in api.containers(all=True, filters={"label": f"{_HELPER_LABEL}=image"}):
        if time.time() - helper["Created"] > 2 * _FILL_SECONDS:
            with suppress(APIError):
                api.remove_container(helper["Id"], v=True)
    for layer in api.images(_FITTED, filters={"label": _IMAGE_ID_LABEL}):
        if outdated(layer["Labels"]):
            with suppress(APIError):
                api.remove_image(layer["Id"])
    for volume in api.volumes({"label": _IMAGE_ID_LABEL})["Volumes"] or []:
        if outdated(volume["Labels"]):
            with suppress(APIError):
                api.remove_volume(volume["Name"])
