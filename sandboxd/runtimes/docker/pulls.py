"""Pulls images that the engine lacks, and says how far each pull is."""

import asyncio
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from docker import APIClient
from docker.errors import APIError, DockerException

from sandboxd.errors import Unavailable
from sandboxd.runtimes.base import Progress
from sandboxd.runtimes.docker.engine import Engine

_STALLED_SECONDS = 600
_FIRST_REPORT_SECONDS, _LONGEST_SILENCE_SECONDS = 1, 15
_BUILT_HERE = re.compile(r"sandboxd(-[\w-]+)?([:/@]|$)")
_NO_SUCH_CALL = ("page not found", "not found")  # as Podman answers a look-up


class Layers:
    """How far a pull is, from the engine's reports on each layer."""

    def __init__(self) -> None:
        self._bytes: dict[str, tuple[int, int]] = {}
        self._done: dict[str, bool] = {}

    def note(self, report: Mapping[str, Any]) -> None:
        layer, status, detail = report.get("id"), report.get("status", ""), report.get("progressDetail") or {}
        if not layer or status.startswith("Pulling from"):
            return
        self._done[layer] = status in ("Pull complete", "Already exists")
        if status == "Downloading" and detail.get("total", 0) > 0:
            self._bytes[layer] = detail.get("current", 0), detail["total"]
        elif status in ("Download complete", "Pull complete") and layer in self._bytes:
            self._bytes[layer] = self._bytes[layer][1], self._bytes[layer][1]

    def __str__(self) -> str:
        sizes, done = list(self._bytes.values()), list(self._done.values())
        if not done:
            return "waiting for its registry"
        got, total = (round(sum(size[column] for size in sizes) / 1e6) for column in (0, 1))
        return f"{sum(done)} of {len(done)} layers" + (f", {got} of {total} MB" if total else "")


class _Pull:
    """One pull, on a thread of its own: it may take many minutes, and must hold up neither other calls nor an exit."""

    def __init__(self, api: APIClient, image: str, public_as: str | None) -> None:
        self.layers, self.heard_at = Layers(), time.monotonic()
        failure: Future[str | None] = Future()
        self.failure = asyncio.wrap_future(failure)

        def run() -> None:
            said = None
            try:
                for report in api.pull(image, stream=True, decode=True, auth_config={} if public_as else None):
                    self.heard_at, said = time.monotonic(), report.get("error") or said
                    self.layers.note(report)
                if public_as and not said:
                    repository, tag = public_as.split(":")
                    api.tag(image, repository, tag, force=True)
            except Exception as error:
                said = _words(error)
            failure.set_result(said)

        threading.Thread(target=run, name="docker-pull", daemon=True).start()

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self.heard_at > _STALLED_SECONDS


class Pulls:
    """The pulls under way. Sandboxes that need the same image share one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running: dict[tuple[str, bool], _Pull] = {}

    async def look_up(self, image: str, anonymous: bool) -> str:
        """The digest of an image that the engine lacks, or its name if only a pull can tell."""
        _require_pullable(image, anonymous)

        def work(api: APIClient) -> str:
            try:
                found = api.inspect_distribution(image, {} if anonymous else None)  # type: ignore[no-untyped-call]
            except APIError as error:
                if error.status_code == 404 and _words(error).lower() in _NO_SUCH_CALL:
                    return image
                raise _failed(image, _words(error), anonymous) from None
            except DockerException as error:
                raise _failed(image, _words(error), anonymous) from None
            return str(found["Descriptor"]["digest"])

        return await self._engine.run(work)

    async def _public_source(self, image: str, held: bool) -> str:
        """What an anonymous pull asks for. A digest moves none of the engine's tags, which other projects may use."""
        digest = await self.look_up(image, anonymous=True)
        if digest != image:
            return re.sub(r"(:[\w.-]+)?(@.*)?$", "", image, count=1) + f"@{digest}"
        if held:
            raise _failed(image, "this engine cannot tell whether the one that it holds is public", anonymous=True)
        return image

    async def pull(self, image: str, progress: Progress, *, public_as: str | None = None, held: bool = False) -> None:
        """With `public_as`, it is pulled with no credential and gets that name, also if the engine has `held` it."""
        anonymous = public_as is not None
        _require_pullable(image, anonymous)
        source = await self._public_source(image, held) if anonymous else image
        api, key = await self._engine.run(lambda api: api), (image, anonymous)
        pull = self._running.get(key)
        if pull is None or pull.failure.done() or pull.stalled:
            self._running = {each: other for each, other in self._running.items() if not other.failure.done()}
            pull = self._running[key] = _Pull(api, source, public_as)
        await progress(told := f"pulling {image}")
        pause: float = _FIRST_REPORT_SECONDS
        while not (await asyncio.wait([pull.failure], timeout=pause))[0]:
            if pull.stalled:
                raise _failed(image, f"nothing has arrived for {_STALLED_SECONDS} seconds", anonymous)
            if (line := f"pulling {image}: {pull.layers}") != told:
                await progress(told := line)
            pause = min(1.5 * pause, _LONGEST_SILENCE_SECONDS)
        if said := pull.failure.result():
            raise _failed(image, said, anonymous)
        await progress(f"pulled {image}: {pull.layers}")


def missing(image: str) -> Unavailable:
    fix = "build the default one with `sandboxd images build`, or fetch yours with `docker pull`"
    return Unavailable("missing_image", f"the Docker engine has no image {image!r}; {fix}")


def _require_pullable(image: str, anonymous: bool) -> None:
    """Refuse the names of our own builds, which on Docker Hub would be a stranger's, and what is no name at all."""
    if _BUILT_HERE.match(image) and not re.match(r"[^/]+:\d+/", image):
        raise _failed(image, "no registry has it", anonymous) if anonymous else missing(image)
    if not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", image, re.ASCII) or ".." in image:
        raise missing(image)


def _words(error: Exception) -> str:
    return str(error.explanation if isinstance(error, APIError) else error).strip()[:500] or type(error).__name__


def _failed(image: str, said: str, anonymous: bool) -> Unavailable:
    if "no matching manifest" in said or "no match for platform" in said:
        return Unavailable("bad_image", f"the image {image!r} is not published for this engine's architecture ({said})")
    if anonymous:
        fix = "an administrator names a private or local one with `project set --image` or `--service`"
        cause = f"the repository's image {image!r} cannot be pulled with no credential ({said})"
        return Unavailable("missing_image", f"{cause}; {fix}")
    fix = "check its name, and for a private one run `docker login` as the server's user"
    return Unavailable("missing_image", f"the Docker engine has no image {image!r}, and cannot pull it ({said}); {fix}")
