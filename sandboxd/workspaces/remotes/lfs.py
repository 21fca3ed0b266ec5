"""Git LFS objects, kept beside the mirror. An object's name is its hash, so a kept one is never stale."""

import asyncio
import hashlib
import shutil
import tempfile
import time
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypedDict

from yarl import URL

from sandboxd.errors import Invalid, NotFound, Problem, Unavailable
from sandboxd.workspaces.git import CHUNK
from sandboxd.workspaces.remotes.git_hosts import retrying, said
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import Remote
from sandboxd.workspaces.remotes.urls import origin

MEDIA_TYPE = "application/vnd.git-lfs+json"
_JSON = {"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE}
_BATCH = 100  # as git-lfs sends them
_OFFERS_KEPT = 20_000
_OFFER_SECONDS = 900
_MARGIN_SECONDS = 5


class _Action(TypedDict, total=False):
    """Where to download, upload or verify one object."""

    href: str
    header: dict[str, str]
    expires_in: int
    expires_at: str


@dataclass(frozen=True)
class _Offer:
    """What a remote's batch answer says of one object."""

    actions: dict[str, _Action]
    error: str | None
    until: float


class Lfs:
    """Moves objects to and from remotes.

    A host counts batch calls against its rate limit, so objects are announced together, and each answer is kept for
    the transfer that follows.
    """

    def __init__(self) -> None:
        self._offers: dict[tuple[Remote, str, str], _Offer] = {}  # by remote, operation and object

    async def expect_downloads(self, mirror: Mirror, sizes: Mapping[str, int]) -> None:
        """Asks the remote for those of the objects that the mirror lacks."""
        if not mirror.remote.folder:
            lacking = {oid: size for oid, size in sizes.items() if not _place(mirror.path, oid).exists()}
            await retrying()(self._announce, mirror.remote, "download", lacking)

    async def expect_uploads(self, remote: Remote, sizes: Mapping[str, int]) -> list[str]:
        """Tells the remote of the objects. Returns those that it lacks."""
        if remote.folder:
            return [oid for oid in sizes if not _place(remote.folder, oid).exists()]
        offers = await self._announce(remote, "upload", sizes)
        return [oid for oid, offer in offers.items() if offer.actions or offer.error is not None]

    async def download(self, mirror: Mirror, oid: str, size: int) -> Path:
        remote = mirror.remote
        path = _place(remote.folder or mirror.path, oid)

        async def attempt() -> None:
            await _download(remote, await self._take(remote, "download", oid, size), oid, size, path)

        if not path.exists():
            if remote.folder:
                raise NotFound("lfs", f"{remote.url} does not hold the LFS object {oid}.")
            await retrying()(attempt)
        return path

    async def upload(self, remote: Remote, oid: str, file: Path) -> None:
        if not remote.folder:
            await _upload(remote, await self._take(remote, "upload", oid, file.stat().st_size), oid, file)
        elif not (path := _place(remote.folder, oid)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (await asyncio.to_thread(shutil.copyfile, file, path.with_suffix(".part"))).replace(path)

    async def upload_all(self, remote: Remote, files: Mapping[str, Path]) -> None:
        for batch in _batches({oid: file.stat().st_size for oid, file in files.items()}):
            for oid in await self.expect_uploads(remote, batch):
                await self.upload(remote, oid, files[oid])

    async def _announce(self, remote: Remote, operation: str, sizes: Mapping[str, int]) -> dict[str, _Offer]:
        offers: dict[str, _Offer] = {}
        for batch in _batches(sizes):
            offers |= await _batch(remote, operation, batch)
        self._offers |= {(remote, operation, oid): offer for oid, offer in offers.items()}
        for key in list(self._offers)[:-_OFFERS_KEPT]:
            del self._offers[key]
        return offers

    async def _take(self, remote: Remote, operation: str, oid: str, size: int) -> dict[str, _Action]:
        """The actions for one transfer. An offer serves once, so a second try gets a new link."""
        offer = self._offers.pop((remote, operation, oid), None)
        if offer is None or offer.until < time.time():
            offer = (await _batch(remote, operation, {oid: size}))[oid]
        if offer.error is not None:
            raise NotFound("lfs", f"{remote.url}, LFS object {oid}: {offer.error}")
        return offer.actions


def _batches(sizes: Mapping[str, int], most: int = _BATCH) -> list[dict[str, int]]:
    items = list(sizes.items())
    return [dict(items[at : at + most]) for at in range(0, len(items), most)]


async def _batch(remote: Remote, operation: str, sizes: Mapping[str, int]) -> dict[str, _Offer]:
    url = f"{remote.url.removesuffix('.git')}.git/info/lfs/objects/batch"
    objects = [{"oid": oid, "size": size} for oid, size in sizes.items()]
    body = {"operation": operation, "transfers": ["basic"], "objects": objects}
    status, answer = await remote.hosts.call("POST", url, _JSON | await remote.authorization(), body)
    if status == 413 and len(sizes) > 1:  # this host takes smaller batches
        first, second = _batches(sizes, (len(sizes) + 1) // 2)
        return await _batch(remote, operation, first) | await _batch(remote, operation, second)
    if status != 200 or not isinstance(answer, dict) or not answer.get("objects"):
        raise Unavailable("lfs", f"{remote.url} refuses LFS {operation}s ({status} {said(answer)}).")
    offers = dict.fromkeys(sizes, _Offer({}, "the host's answer leaves it out", 0))
    for item in answer["objects"]:
        if item.get("oid") in sizes:
            actions, error = item.get("actions") or {}, item.get("error")
            until = min(map(_expiry, [_Action(), *actions.values()])) - _MARGIN_SECONDS
            offers[item["oid"]] = _Offer(actions, said(error) if error else None, until)
    return offers


def _expiry(action: _Action) -> float:
    with suppress(KeyError, TypeError, ValueError):
        if action.get("expires_in"):
            return time.time() + float(action["expires_in"])
        if (end := datetime.fromisoformat(action["expires_at"])).year > 1:  # Go writes "never" as the year 1
            return end.timestamp()
    return time.time() + _OFFER_SECONDS


async def _download(remote: Remote, actions: dict[str, _Action], oid: str, size: int, path: Path) -> None:
    if not (action := actions.get("download")):
        raise NotFound("lfs", f"{remote.url} does not hold the LFS object {oid}.")
    url, headers = action["href"], await _headers(remote, action)
    for _ in range(5):
        async with remote.hosts.request("GET", _checked(remote, url), headers) as response:
            if response.status == 200:
                return await receive(response.content.iter_chunked(CHUNK), oid, size, path)
        if "Location" not in response.headers:
            break
        target = str(response.url.join(URL(response.headers["Location"], encoded=True)))
        url, headers = target, headers if origin(target) == origin(url) else {}
    raise Unavailable("lfs", f"{remote.url} answered {response.status} for the LFS object {oid}.")


async def _upload(remote: Remote, actions: dict[str, _Action], oid: str, file: Path) -> None:
    """Uploads one object. There are no `actions` if the remote has the object."""
    size = file.stat().st_size
    status = 200
    if action := actions.get("upload"):
        headers = {"Content-Type": "application/octet-stream", **await _headers(remote, action)}
        headers.pop("Transfer-Encoding", None)  # the length is known
        with file.open("rb") as body:
            async with remote.hosts.request("PUT", _checked(remote, action["href"]), headers, body) as response:
                status = response.status
    if status < 300 and (action := actions.get("verify")):
        headers = _JSON | await _headers(remote, action)
        url = _checked(remote, action["href"])
        status, _ = await remote.hosts.call("POST", url, headers, {"oid": oid, "size": size})
    if status >= 300:
        raise Unavailable("lfs", f"{remote.url} answered {status} to the upload of the LFS object {oid}.")


async def receive(chunks: AsyncIterable[bytes], oid: str, size: int, path: Path) -> None:
    """Writes `path` only if the content is what its name promises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with Path(folder, oid).open("wb") as file:
            async for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > size:
                    break
        if digest.hexdigest() != oid:
            raise Invalid("lfs", f"The content of the LFS object {oid} does not match its name.")
        Path(folder, oid).replace(path)


def held(mirror: Mirror, oid: str) -> Path | None:
    """The object's file, if it can be read without asking a host."""
    path = _place(mirror.remote.folder or mirror.path, oid)
    return path if path.exists() else None


def _place(repository: Path, oid: str) -> Path:
    folder = repository / ".git" if (repository / ".git").is_dir() else repository
    return folder / "lfs/objects" / oid[:2] / oid[2:4] / oid


async def _headers(remote: Remote, action: _Action) -> dict[str, str]:
    """The headers for one transfer, with our token only for the remote's own host.

    Objects usually live on a storage host, with a credential of their own.
    """
    own = await remote.authorization() if origin(action["href"]) == origin(remote.url) else {}
    return own | {name.title(): value for name, value in (action.get("header") or {}).items()}


def _checked(remote: Remote, url: str) -> str:
    if url.startswith("https://") or origin(url) == origin(remote.url) or remote.hosts.of(remote.url):
        return url
    raise Problem("lfs", f"{remote.url} keeps its LFS objects at {origin(url)}, which is not HTTPS.")
